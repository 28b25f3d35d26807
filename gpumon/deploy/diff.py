"""A unified diff that shows no secret, and that `patch -p0` still applies."""

import re
from collections.abc import Collection, Iterator, Sequence
from difflib import SequenceMatcher

from gpumon.decode.redact import is_secret, redact_argv, redact_line
from gpumon.decode.secrets import Secrets
from gpumon.deploy.service import Project, strings
from gpumon.deploy.text import Text

_CONTEXT = 3
_UNSHOWABLE = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\ud800-\udfff]|\r(?!\n)")
# A line that ends in a flag or a key, so that the value is on the next.
_OPEN_END = re.compile(r"""(?:(--[\w.-]+)["']?,?|([\w.-]+)["']?[:=]\s*(?:[|>][-+]?)?)\s*\\?\s*(?:#.*)?$""")
_NAME = re.compile(r"""\bname["']?:\s*["']?([\w.-]+)""")
_REFERENCE = re.compile(r"""(["']?)\$+(?:[A-Z_][A-Z\d_]*\b|\{\w+(?::?[-?])?\}|\(\w+\))\1""")
_LOOKS_RANDOM = re.compile(r"(?<![\w/.:-])(?=\w*\d)(?=\w*[A-Za-z])[A-Za-z0-9+=]{24,}(?![\w/.-])")


def secrets_of(project: Project, secrets: Secrets) -> Secrets:
    for service in project.services:
        secrets.learn(strings(service.words), {name: value.value for name, value in service.env.items()})
    return secrets


def unified(name: str, file: str, old: Project, new: Project) -> str | None:
    """None if a line that changes holds a secret."""
    before, after = (re.findall(r"[^\n]*\n|[^\n]+", each.contents[file]) for each in (old, new))
    hidden, hidden_after = _hidden(old, file, before), _hidden(new, file, after)
    changes = [
        each[1:] for each in SequenceMatcher(None, before, after, autojunk=False).get_opcodes() if each[0] != "equal"
    ]
    if any(hidden & set(range(a, b)) or hidden_after & set(range(c, d)) for a, b, c, d in changes):
        return None
    # Any line of a file of variables may be a secret, whatever its name.
    context = 0 if file in old.variable_files else _CONTEXT
    hidden |= {at for at, line in enumerate(before) if line.startswith("---") or _LOOKS_RANDOM.search(line)}
    label = name + "\t" * (" " in name)
    lines, shown = [f"--- {label}\n", f"+++ {label}\n"], 0
    groups = list(_groups(changes, hidden, context))
    for group, following in zip(groups, [*groups[1:], None], strict=True):
        limit = following[0][0] if following else len(before)
        lead, trail = _context(group[0][0], group[-1][1], range(shown, limit), len(before), hidden, context)
        start, shown = group[0][0] - lead, group[-1][1] + trail
        lines.append(f"@@ -{_range(start, shown)} +{_range(group[0][2] - lead, group[-1][3] + trail)} @@\n")
        for a, b, c, d in group:
            lines += [*_marked(" ", before[start:a]), *_marked("-", before[a:b]), *_marked("+", after[c:d])]
            start = b
        lines += _marked(" ", before[start:shown])
    return "".join(lines)


_Change = tuple[int, int, int, int]


def _groups(changes: Sequence[_Change], hidden: Collection[int], context: int) -> Iterator[list[_Change]]:
    group: list[_Change] = []
    for change in changes:
        between = range(group[-1][1], change[0]) if group else ()
        if len(between) > 2 * context or any(at in hidden for at in between):
            yield group
            group = []
        group.append(change)
    if group:
        yield group


def _context(start: int, stop: int, free: range, length: int, hidden: Collection[int], most: int) -> tuple[int, int]:
    """As many lines before as after: `patch` takes a lopsided hunk to stand at an end of the file."""
    for size in range(most, 0, -1):
        first, last = max(0, start - size), min(length, stop + size)
        if all(at in free and at not in hidden for at in (*range(first, start), *range(stop, last))):
            return start - first, last - stop
    return 0, 0


def _range(start: int, stop: int) -> str:
    return str(stop) if stop - start == 1 else f"{start + (stop > start)},{stop - start}"


def _marked(mark: str, lines: Sequence[str]) -> list[str]:
    return [mark + line + ("" if line.endswith("\n") else "\n\\ No newline at end of file\n") for line in lines]


def _hidden(project: Project, file: str, lines: Sequence[str]) -> set[int]:
    secrets, content = secrets_of(project, Secrets()), project.contents[file]
    places = {
        each.start
        for text in _secret_texts(project)
        for o in text.origins
        for each in o.spans[-1:]
        if each.file == file and not o.written
    }
    hidden = {content.count("\n", 0, at) for at in places}
    for at, line in enumerate(lines):
        literal = _REFERENCE.sub("$X", line)
        if _UNSHOWABLE.search(line) or secrets.hide(line) != line or redact_line(literal) != literal:
            hidden.add(at)
        if (ending := _OPEN_END.search(line[-200:])) and is_secret(ending[1] or ending[2]):
            hidden.add(at + 1)
        if (named := _NAME.search(line)) and is_secret(named[1]):  # an entry of Kubernetes' `env`
            partner = at + 1 if line.lstrip().startswith("-") or "value" not in lines[at - 1] else at - 1
            hidden |= {partner} if re.search(r"""value["']?:""", "".join(lines[partner : partner + 1])) else set()
    return hidden


def _secret_texts(project: Project) -> Iterator[Text]:
    for service in project.services:
        words = strings(service.words)
        yield from (
            each.text
            for each, word, shown in zip(service.words, words, redact_argv(words), strict=True)
            if word != shown
        )
        yield from (value for name, value in service.env.items() if is_secret(name))
