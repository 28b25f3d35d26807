"""The file that holds an engine's flags: what it adds to a run, and a report's fixes as patches of it."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from msgspec.structs import replace

from gpumon.command.command import Command
from gpumon.command.edits import has_values, net_changes
from gpumon.decode.secrets import Secrets
from gpumon.deploy import choosing, compose
from gpumon.deploy.diff import secrets_of, unified
from gpumon.deploy.editing import Editor, NotEditableError
from gpumon.deploy.forms import Start
from gpumon.deploy.service import Service
from gpumon.deploy.text import Span
from gpumon.engines.registry import parse_command, syntaxes
from gpumon.errors import InputError
from gpumon.model.cards import find_card
from gpumon.records import Exit, Notice
from gpumon.run.hints import Hints
from gpumon.run.launch import Launch
from gpumon.run.run import Run
from gpumon.schema import Change, Fix, NeighbourFix, Report
from gpumon.sources.disk import SnapshotDisk, shown_path
from gpumon.sources.hints import redacted
from gpumon.sources.model_files import local_setup

_KILLED = 137


class FlagFile:
    def __init__(self, path: str | None, argv: Sequence[str] = (), service: str | None = None) -> None:
        """Reads the file, or with no path the files that the command leads to."""
        self.disk = SnapshotDisk()
        self.tried: list[Change] = []  # in a private copy: they come before any fix's own changes
        self._patches: dict[tuple[object, ...], tuple[str | None, str | None]] = {}
        self.name = "standard input" if path == "-" else path or "the command's file"
        try:
            if path:
                self.disk.take_stream(path)
            self._start = Start(self.disk, syntaxes(), dict(os.environ), str(Path.cwd()), path, argv)
            self.project = self._start.read({})
            services = self.project.services
            named = choosing.by_name(services, service) if service else [each for each in services if not each.idle]
        except (InputError, OSError) as error:
            raise InputError(f"{self.name}: {getattr(error, 'strerror', None) or error}") from None
        self._choices = self._named = [at for at, each in enumerate(services) if each in named]
        self._is_named, self.is_from_command = bool(service), path is None
        self._mismatch: str | None = None
        if path is None:
            files = (each for each in self.project.contents if each not in self.project.variable_files)
            self.name = shown_path(next(files, self.name))

    def has_read(self, path: str) -> bool:
        return os.path.realpath(path) in self.project.contents

    def compose_files(self, call: compose.Call) -> list[str]:
        return compose.files_of(self._start.reader({}), call, self._start.env, self._start.directory)

    @property
    def is_decided(self) -> bool:
        return len(self._choices) == 1

    @property
    def service(self) -> Service:
        if not self.is_decided:
            services = [self.project.services[at] for at in self._choices] or self.project.services
            raise InputError(
                f"{self.name} starts several engines; name one with --service: {choosing.listing(services)}"
            )
        return self.project.services[self._choices[0]]

    def command(self, service: Service | None = None) -> Command:
        """With its secrets. A model's folder is named from here, not from where the file starts the engine."""
        service = service or self.service
        argv, model = service.argv(), service.command.model
        if model and not service.image and service.directory != self._start.directory:
            folder = os.path.normpath(Path(service.directory, model))
            if self.disk.names(folder):
                argv = tuple(
                    word.replace(model, folder) if model in (word, word.partition("=")[2]) else word for word in argv
                )
        return parse_command(argv)

    def learn_secrets(self, secrets: Secrets) -> None:
        secrets_of(self.project, secrets)

    def hints(self, hints: Hints) -> Hints:
        self.learn_secrets(hints.secrets)
        if not self.is_decided:
            return hints
        service = self.service
        gpu = hints.gpu or (service.gpu if service.gpu and find_card(service.gpu) else None)
        return replace(hints, command=redacted(self.command().argv), gpu=gpu, memory_limit=service.memory_limit)

    def reconsider(self) -> None:
        """Forgets which engine the last log was of."""
        self._choices = self._named

    def choose_together(self) -> list[Command]:
        """Returns the engines that share a GPU with the chosen one. If all do, the last to start is chosen."""
        services = self.project.services
        chosen = [services[at] for at in self._choices]
        if chosen and choosing.sharing(chosen[-1], chosen) == chosen[:-1]:
            self._choices = self._choices[-1:]
        return [self.command(each) for each in choosing.sharing(self.service, services)]

    def refuse_unknown_values(self, *, needs_model: bool) -> None:
        """With no log to say what they came to, the model and the numbers have to be known."""
        command = self.service.command
        wanted = {str(command.flags[flag]): flag for flag in command.malformed}
        wanted |= {str(command.model): "the model"} if needs_model else {}
        for word in self.service.words:
            subject = wanted.get(str(word)) or wanted.get(str(word).partition("=")[2])
            for origin in word.text.origins if subject else ():
                if origin.written:
                    place = self._place(origin.spans[-1] if origin.spans else None)
                    remedy = "set it in the environment" if origin.unset else "give the command itself after --"
                    remedy += ", or pass --model-config" * (subject == "the model")
                    raise InputError(f"{subject} {origin.lock}{place}; {remedy}")

    def _place(self, where: Span | None) -> str:
        if where is None or where.file not in self.project.contents:
            return ""
        line = self.project.contents[where.file].count("\n", 0, where.start) + 1
        return f" ({shown_path(where.file)}:{line})"

    def inform(self, run: Run, number: int, *, may_move: bool = False) -> int:
        """Matches launch `number` with an engine of the file, and tells the run what the file says of it.

        Returns the number, which with `may_move` is that of the latest launch of an engine that was named.
        """
        if may_move and not self._matches(run.launch(number)):
            number = next((each for each in reversed(run.numbered) if self._matches(run.launch(each))), number)
        launch = run.launch(number)
        if not (matches := self._matches(launch)):
            other = choosing.listing(self._candidates(launch))
            raise InputError(f"the log is that of {other} in {self.name}, not of the engine that --service names")
        self._choices = matches
        service = self.service
        if launch.engine not in (None, service.command.engine):
            raise InputError(f"the log is {launch.engine}'s, but {self.name} starts {service.command.engine}")
        if run.hints.command is None:
            run.hints = self.hints(run.hints)
            for each in run.launches if run.header is None and run.hints.model_config is None else ():
                each.setup = local_setup(0.0, self.command(), each.model) if self._matches(each) else each.setup
        if launch.model and not choosing.may_serve(service, launch.model):
            mismatch = f"log is of {launch.model}, but {self.name} starts {service.command.model}"
            run.feed(Notice(run.now, f"The {mismatch}."))
            self._mismatch = None if self._is_named else mismatch
        if service.oom_killed and service.restarted and launch.ready and not launch.fatal:
            run.feed(Notice(run.now, "The pod's previous run was OOM-killed; its log is in: kubectl logs --previous"))
        elif service.oom_killed:
            launch.add_exit(Exit(launch.last_logged_at or run.now, _KILLED, oom_kills=1))
        return number

    def _candidates(self, launch: Launch) -> list[Service]:
        return choosing.by_log(self.project.services, launch.engine, launch.model, launch.container)

    def _matches(self, launch: Launch) -> list[int]:
        candidates = self._candidates(launch)
        return [at for at in self._choices if self.project.services[at] in candidates]

    def edited(
        self, changes: Iterable[Change], private: Sequence[str] | None = None, neighbour: NeighbourFix | None = None
    ) -> Editor:
        """Raises `InputError`, saying what to set where, unless every change can be made."""
        own = self.project.services.index(self.service)
        editor = Editor(self._start.read, self.project, own, private)
        wanted = [(own, change) for change in net_changes([*self.tried, *changes])]
        wanted += [(self._index_of(neighbour), change) for change in neighbour.changes] if neighbour else []
        try:
            for index, change in wanted:
                editor.index = index
                editor.make(change)
        except NotEditableError as error:
            place, change = self._place(error.where), error.change
            remedy = (
                "remove it"
                if change.direction == "unset"
                else "turn it on"
                if change.new is True
                else f"set it to {change.new}"
            )
            raise InputError(f"{error}{place}; {remedy} yourself") from None
        return editor

    def _index_of(self, neighbour: NeighbourFix) -> int:
        """One that is not running yet is among the file's own engines."""
        for service in choosing.sharing(self.service, self.project.services) if not neighbour.pid else ():
            changed = parse_command(redacted(self.command(service).argv)).edited(neighbour.changes)
            if self.shown(changed.shell()) == self.shown(neighbour.command):
                return self.project.services.index(service)
        raise InputError("this fix also changes an engine that the file does not start")

    def patched(self, report: Report) -> Report:
        fixes = tuple(map(self.patched_fix, report.diagnosis.fixes))
        return replace(report, command=self.shown(report.command), diagnosis=replace(report.diagnosis, fixes=fixes))

    def patched_fix(self, fix: Fix) -> Fix:
        if fix.by_hand or not has_values(fix.changes):
            return fix
        key = (self.service, fix.neighbour, *self.tried, *fix.changes)
        if key not in self._patches:
            self._patches[key] = self._patch(fix)
        patch, remark = self._patches[key]
        note = f"{fix.note.rstrip('.')}. {remark}" if fix.note and remark else fix.note or remark
        neighbour = fix.neighbour and replace(fix.neighbour, command=self.shown(fix.neighbour.command))
        return replace(fix, command=self.shown(fix.command), patch=patch, note=note, neighbour=neighbour)

    def shown(self, command: str | None) -> str | None:
        """Without the `docker run` that stands for the file's container."""
        _, found, rest = (command or "").partition(" --entrypoint= ")
        return rest.partition(" ")[2] if found else command

    def _patch(self, fix: Fix) -> tuple[str | None, str | None]:
        try:
            editor = self.edited(fix.changes, neighbour=fix.neighbour)
        except InputError as error:
            return None, f"No patch: {error}."
        if not editor.drafts:
            return None, f"{self.name} has these values already; the engine was started with others."
        if self.disk.streams:
            return None, None
        diffs = [unified(os.path.relpath(file), file, self.project, editor.project) for file in sorted(editor.drafts)]
        if None in diffs:
            return None, "The patch is not shown, as a line that it changes holds a secret; --write applies it."
        return "".join(filter(None, diffs)), self._twins()

    def _twins(self) -> str | None:
        """The leader and the workers of one engine on several nodes each have the flags."""
        service = self.service
        group = service.name.rpartition("/")[0]
        twins = [
            each.name
            for each in self.project.services
            if each is not service
            and group
            and each.name.rpartition("/")[0] == group
            and each.command.flags == service.command.flags
        ]
        return f"The same flags are in {', '.join(twins)}, which this leaves as it is." if twins else None

    def write(self, fix: Fix) -> str:
        if self.disk.streams:
            raise InputError(f"{self.name} is not a file that can be written")
        if self._mismatch:
            name = self.service.name.removeprefix("line ")
            raise InputError(f"nothing was written: the {self._mismatch}; to write it anyway, add --service {name}")
        if fix.by_hand:
            raise InputError(f"nothing was written, as this fix has to be made by hand. {fix.note}")
        if not has_values(fix.changes):
            raise InputError("nothing was written: this fix is not a change of flags or variables to given values")
        try:
            editor = self.edited(fix.changes, neighbour=fix.neighbour)
        except InputError as error:
            raise InputError(f"nothing was written: {error}") from None
        if not editor.drafts:
            return f"{self.name} has these values already"
        self.disk.replace(editor.drafts)
        self.project, self._patches = editor.project, {}
        return f"wrote {' and '.join(map(shown_path, sorted(editor.drafts)))}"
