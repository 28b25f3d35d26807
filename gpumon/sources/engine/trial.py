"""Launches a script or a compose service with changed flags, and leaves the user's files as they are."""

import json
import os
import re
import shutil
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from gpumon.command.command import Command
from gpumon.deploy.compose import read_call
from gpumon.deploy.editing import Editor
from gpumon.errors import InputError
from gpumon.schema import Change, Fix
from gpumon.sources.disk import encoded
from gpumon.sources.flag_file import FlagFile

_OWN_PLACE = re.compile(r"\$\{?0\b|BASH_SOURCE")


class Trial:
    def __init__(self, file: FlagFile, argv: Sequence[str], *, may_write: bool = False) -> None:
        """With `may_write`, the files themselves are changed where no copy can stand in for them."""
        self.file, self._argv, self._may_write = file, tuple(argv), may_write
        self.command = file.command()  # the engine's, in the latest launch
        self.written: str | None = None
        self.call = read_call(argv) if file.service.override is not None and file.is_from_command else None
        contents = file.project.contents
        scripts = (at for at, word in enumerate(argv) if os.path.realpath(word) == next(iter(contents), None))
        self._script_at = next(scripts, None) if file.is_from_command and not self.call else None
        self._copies = ExitStack()
        self._planned: dict[tuple[Change, ...], Editor | InputError] = {}

    def after(self, changes: Sequence[Change]) -> Command:
        """The engine's command with these changes too. Raises `InputError` if they cannot be tried."""
        return self.file.command(self._plan(changes).service)

    def prepare(self, changes: Sequence[Change]) -> tuple[str, ...]:
        """Returns what to run."""
        editor, argv = self._plan(changes), self._argv
        try:
            if editor.private is None:
                self.written = self.file.write(Fix(tuple(changes), "computed", ""))
            elif self._script_at is not None:
                argv = self._with_copy(editor, self._script_at)
            else:
                argv = self._with_override(editor)
        except OSError as error:
            raise InputError(f"cannot make a private copy of {self.file.name}: {error.strerror}") from None
        self.file.tried += changes
        self.command = self.file.command(editor.service)
        return argv

    def close(self) -> None:
        """A shell keeps its script open, and compose has read its files, so an engine that runs on is not disturbed."""
        self._copies.close()

    def _plan(self, changes: Sequence[Change]) -> Editor:
        key = (*self.file.tried, *changes)
        if key not in self._planned:
            try:
                self._planned[key] = self._editor(changes)
            except InputError as error:
                self._planned[key] = error
        if isinstance(planned := self._planned[key], InputError):
            raise planned
        return planned

    def _editor(self, changes: Sequence[Change]) -> Editor:
        files = list(self.file.project.contents)
        if self.call or self._script_at is not None:
            try:
                return self.file.edited(changes, files if self.call else files[:1])
            except InputError:
                pass  # the files themselves may take it, and if not they give the better reason
        editor = self.file.edited(changes)
        if not self._may_write:
            raise InputError("no private copy can stand in for the file that holds the flags; --write lets fit edit it")
        return editor

    def _folder(self) -> Path:
        return Path(self._copies.enter_context(tempfile.TemporaryDirectory(prefix="gpumon-trial-")))

    def _with_copy(self, editor: Editor, at: int) -> tuple[str, ...]:
        script, content = Path(self._argv[at]), editor.project.contents[next(iter(self.file.project.contents))]
        copy = self._folder() / script.name
        if _OWN_PLACE.search(content) or os.statvfs(copy.parent).f_flag & getattr(os, "ST_NOEXEC", 0):
            beside = script.resolve() if re.search("readlink|realpath", content) else script.absolute()
            copy = beside.with_name(f".gpumon-{os.urandom(4).hex()}-{script.name}")
            self._copies.callback(copy.unlink, missing_ok=True)
        with os.fdopen(os.open(copy, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o700), "wb") as file:
            file.write(encoded(content))
        return (*self._argv[:at], str(copy), *self._argv[at + 1 :])

    def _with_override(self, editor: Editor) -> tuple[str, ...]:
        call, service, folder = self.call, editor.service, self._folder()
        assert call and service.image and service.override is not None
        volumes = []
        for number, (file, content) in enumerate(editor.drafts.items()):
            for target, source in service.image.mounts.items():  # a script or a --config file may be mounted
                if Path(file).is_relative_to(real := os.path.realpath(source)):
                    (copy := folder / str(number)).write_bytes(encoded(content))
                    shutil.copymode(file, copy)
                    volumes.append(f"{copy}:{Path(target, Path(file).relative_to(real))}:ro")
        before = self.file.service.override or {}
        fields = {key: value for key, value in service.override.items() if value != before.get(key)}
        if "environment" in fields:
            fields["environment"] = dict(fields["environment"].items() - before["environment"].items())
        fields |= {"volumes": volumes} if volumes else {}
        (override := folder / "override.yaml").write_text(json.dumps({"services": {service.part: fields}}, indent=2))
        files = [*([] if call.files else self.file.compose_files(call)), str(override)]
        return (*self._argv[: call.at], *(word for name in files for word in ("-f", name)), *self._argv[call.at :])
