"""Makes a fix's changes in a project's files.

No edit is trusted. Each is read back, and stands only if the service has the wanted flags and all else is the same.
"""

import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from itertools import chain, islice, product

from msgspec import Struct

from gpumon.command.edits import FlagEditor, Splice, variable_text
from gpumon.command.flags import Arguments, Mention, read_arguments
from gpumon.command.values import key_value
from gpumon.deploy import placing, tree_edits
from gpumon.deploy.service import Key, Project, Service, Ways, Word
from gpumon.deploy.text import Edit, Span, Text
from gpumon.errors import InputError
from gpumon.schema import Change

Drafts = Mapping[str, str]  # the new content of each file that has changed

_MOST_WAYS = 120
_NEVER_WRITTEN = re.compile(r"[$`%\\\x00-\x1f\ue000]|<redacted>")  # some layer of some form would expand these


class NotEditableError(Exception):
    def __init__(self, change: Change, why: str, where: Span | None = None) -> None:
        super().__init__(f"{change.flag} {why}")
        self.change, self.where = change, where


class Editor(Struct):
    read: Callable[[Drafts], Project]
    project: Project
    index: int  # of the service
    # For a trial in a private copy: the files that can be copied. A flag may then be overridden, not just changed.
    private: Collection[str] | None = None
    drafts: Drafts = {}

    @property
    def service(self) -> Service:
        return self.project.services[self.index]

    def make(self, change: Change) -> None:
        if self.service.lock:
            raise NotEditableError(change, self.service.lock)
        if change.kind == "action" or (change.new is None and change.direction != "unset"):
            raise NotEditableError(change, "has no value to write")
        if self._has(self.service, change, self.service):
            return
        if _NEVER_WRITTEN.search(str(change.new)):
            raise NotEditableError(change, "takes a value that cannot be written safely")
        old, why = self._old_value(change), None
        for edits in islice(self._ways(change), _MOST_WAYS):
            if (drafts := self._applied(edits)) is None:
                continue
            try:
                after = self.read(drafts)
            except InputError:
                continue
            if len(after.services) == len(self.project.services) and after.mistyped <= self.project.mistyped:
                if (harm := self._harm(after, change)) is None:
                    self.project, self.drafts = after, drafts
                    return
                why = why or (harm and NotEditableError(change, harm, Span(*edits[0][:3])))
        raise why or self._refusal(change, old)

    def _refusal(self, change: Change, old: Text) -> NotEditableError:
        for origin in old.origins:
            if origin.lock:
                return NotEditableError(change, origin.lock, origin.spans[-1] if origin.spans else None)
        if where := self._conditional(change):
            return NotEditableError(change, "is given only under a condition", where)
        places = {origin.spans[:-1] for origin in old.origins if origin.spans}
        why = (
            "is put together from several values" if len(places) > 1 else "has no place where it can be written safely"
        )
        return NotEditableError(change, why, old.spans[-1] if old.spans else None)

    def _applied(self, edits: Sequence[Edit]) -> Drafts | None:
        drafts, starts = dict(self.drafts), dict[str, int]()
        for edit in sorted(edits, reverse=True):
            content = drafts.get(edit.file, self.project.contents.get(edit.file))
            if content is None or edit.stop > starts.get(edit.file, len(content)):
                return None
            if self.private is not None and edit.file not in self.private:
                return None
            drafts[edit.file], starts[edit.file] = content[: edit.start] + edit.new + content[edit.stop :], edit.start
        return drafts

    def _harm(self, after: Project, change: Change) -> str | None:
        """None if the edit is right. Empty if it merely does not make the change."""
        old, new = self.service, after.services[self.index]
        if not self._has(new, change, old):
            return ""
        if (
            _setting(new, change) != _setting(old, change, changed=True)
            or not old.env.keys() - {change.flag} <= new.env.keys()
        ):
            return "shares its value with another of the engine's settings"
        if self.private is not None and old.override is not None:  # only this service is overridden
            return None
        pairs = [
            pair for at, pair in enumerate(zip(self.project.services, after.services, strict=True)) if at != self.index
        ]
        names = [one.name for one, two in pairs if _whole(one, change) != _whole(two, change)]
        parts = {**self.project.parts, **after.parts}
        names += [name for name in parts if name != old.part and self.project.parts.get(name) != after.parts.get(name)]
        return f"is shared with {', '.join(dict.fromkeys(names))}" if names else None

    @staticmethod
    def _has(service: Service, change: Change, old: Service) -> bool:
        if change.kind == "env":
            value = service.env.get(change.flag)
            return (value and value.value) == (None if change.direction == "unset" else variable_text(change.new))
        if not old.command.can_make([change]):
            return False
        wanted, flag = old.command.edited([change]).flags, _flag(old, change)
        return service.command.flags.get(flag) == wanted.get(flag)

    def _old_value(self, change: Change) -> Text:
        if change.kind == "env":
            return self.service.env.get(change.flag, Text())
        mentions = [each for each in _arguments(self.service).mentions if each.flag == _flag(self.service, change)]
        return self.service.words[mentions[-1].stop - 1].text if mentions else Text()

    def _conditional(self, change: Change) -> Span | None:
        """Where a script may add this flag, which would then override a new one or be overridden by it."""
        spelling = re.compile(change.flag.replace("-", "[-_]") + r"(?![\w-])")
        found = (
            each
            for each in self.project.conditional
            if spelling.search(self.project.contents[each.file], each.start, each.stop)
        )
        return next(found, None) if change.kind == "flag" and self.private is None else None

    def _ways(self, change: Change) -> Iterator[Sequence[Edit]]:
        service = self.service
        if change.kind == "env":
            yield from self._variable_ways(change)
            return
        syntax = service.command.invocation.syntax
        assert syntax
        value = None if change.direction == "unset" else change.new
        splices = FlagEditor(syntax, _arguments(service), {}).edits(change.flag, value) or []
        each = [list(islice(self._splice_ways(splice, change), _MOST_WAYS // 2)) for splice in splices]
        yield from (list(chain(*ways)) for ways in product(*each) if ways)
        if self.private is not None and splices and splices[-1].new:
            yield from self._insertion(splices[-1].new)

    def _variable_ways(self, change: Change) -> Ways:
        service, value = self.service, variable_text(change.new)
        if change.direction == "unset":
            yield from placing.remove_variable(self.project.contents, change.flag, service.env[change.flag])
            return
        if change.flag in service.env:
            yield from placing.change_text(self.project.contents, service.env[change.flag], value)
        if change.flag not in service.env or self.private is not None:
            for place in service.variable_places:
                yield from place(change.flag, value)

    def _splice_ways(self, splice: Splice, change: Change) -> Ways:
        old, contents = self.service.words[splice.start : splice.stop], self.project.contents
        if not old:
            if not self._conditional(change):
                yield from self._insertion(splice.new)
            return
        changed = [(word, new) for word, new in zip(old, splice.new, strict=False) if word.text.value != new]
        if len(old) == len(splice.new) and len(changed) == 1:
            yield from placing.change_text(contents, changed[0][0].text, changed[0][1])
        if isinstance(key := old[0].place, Key):
            yield from _key_ways(key, splice.new, change)
        elif not splice.new:
            yield from placing.remove(contents, old)
        elif _is_literal(old) and (len(old) == 1 or len(old) != len(splice.new) or len(changed) > 1):
            # A switch that is turned round, or a list.
            for removal, insertion in product(placing.remove(contents, old), self._insertion(splice.new)):
                yield [*removal, *insertion]

    def _insertion(self, new: Sequence[str]) -> Ways:
        service = self.service
        for key_of in service.key_places:
            if key := key_of(_canonical(service, new[0].partition("=")[0].replace("--no-", "--", 1))):
                yield from _key_ways(key, new, None)
        mentions = [
            each for each in _arguments(service).mentions if not isinstance(service.words[each.start].place, Key)
        ]
        new = _spelled_like(mentions, new, service)
        yield from placing.insert_after(self.project.contents, service.words, mentions, new, self.project.conditional)
        for place in service.flag_places:
            yield from place(new)


def _spelled_like(mentions: Sequence[Mention], new: Sequence[str], service: Service) -> Sequence[str]:
    syntax, names = service.command.invocation.syntax, "".join(each.spelling[2:] for each in mentions)
    if syntax and syntax.flexible and names.count("_") > names.count("-"):
        name, rest = re.split(r"(?=[=.]|$)", new[0], maxsplit=1)
        new = ["--" + name[2:].replace("-", "_") + rest, *new[1:]]
    joined = [each.joined for each in mentions if each.values]
    return ["=".join(new)] if len(new) == 2 and 2 * sum(joined) > len(joined) else new


def _is_literal(words: Sequence[Word]) -> bool:
    origins = [origin for word in words for origin in word.text.origins]
    return len({origin.spans[:-1] for origin in origins}) == 1 and not any(origin.lock for origin in origins)


def _key_ways(key: Key, new: Sequence[str], change: Change | None) -> Ways:
    if not new:
        return tree_edits.remove_key(key.mapping, key.name)
    if change and key.mapping[key.name].kind == "map" and "." in change.flag and change.new is not None:
        value = key_value(change.new) if isinstance(change.new, str) else change.new
        return tree_edits.set_key(key.mapping, [key.name, *change.flag.split(".")[1:]], value)
    flag, *texts = new[0].split("=", 1) + list(new[1:])
    values = [number if isinstance(number := key_value(text), int | float) else text for text in texts]
    value = values[0] if len(values) == 1 else values or not flag.startswith("--no-")
    return tree_edits.set_key(key.mapping, [key.name], value)


def _arguments(service: Service) -> Arguments:
    invocation = service.command.invocation
    assert invocation.syntax
    return read_arguments(invocation.syntax, invocation.words, invocation.arguments_at)


def _canonical(service: Service, flag: str) -> str:
    syntax = service.command.invocation.syntax
    return syntax.canonical(flag) if syntax else flag


def _flag(service: Service, change: Change) -> str:
    return _canonical(service, change.flag.partition(".")[0])


def _setting(service: Service, change: Change, *, changed: bool = False) -> object:
    """All that the engine is given, in no order, apart from a variable that the change sets."""
    command = service.command.edited([change]) if changed and change.kind == "flag" else service.command
    arguments, image = _arguments(service), service.image
    unflagged = len(service.words) - sum(each.stop - each.start for each in arguments.mentions)
    env = {name: value for name, value in service.memory_env.items() if name != change.flag}
    program = command.argv[: command.invocation.arguments_at]
    return program, command.model, command.flags, unflagged, env, image and (image.name, image.options, image.mounts)


def _whole(service: Service, change: Change) -> object:
    return service.argv(), str(service.env.get(change.flag))
