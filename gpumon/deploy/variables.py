"""Variables outside a shell: compose's `${NAME:-default}`, files of `NAME=value`, and words split at blanks."""

import re
from collections.abc import Mapping
from typing import Literal

from gpumon.deploy.reader import Reader
from gpumon.deploy.service import Word
from gpumon.deploy.text import Text
from gpumon.errors import InputError

Dialect = Literal["compose", "systemd", "docker"]

_REFERENCE = re.compile(
    r"\$(?:\$|(?P<bare>[A-Za-z_]\w*)|\{(?P<name>[A-Za-z_]\w*)(?P<operator>:?[-+?]|(?=\})))", re.ASCII
)
_QUOTED = r""""(?:[^"\\]|\\.)*"|'[^']*'"""
_SETTING = {
    "compose": rf"^[ \t]*(?:export[ \t]+)?([\w.-]+)[ \t]*[=:][ \t]*(?:({_QUOTED})[^\n]*|([^\n]*?)(?: #[^\n]*)?$)",
    "systemd": rf"^[ \t]*(\w+)[ \t]*=[ \t]*(?:({_QUOTED})[ \t\r]*$|((?:\\\r?\n|[^\n])*))",
    "docker": r"^[ \t]*(\w+)=()([^\n]*)",
}
_WORD = re.compile(rf"(?:{_QUOTED}|\\.|[^\s'\"\\])+|(?P<stray>\S)", re.DOTALL)
_PIECE = re.compile(rf"{_QUOTED}|\\.|.", re.DOTALL)


def interpolate(text: Text, variables: Mapping[str, Text], env_file: str | None = None) -> Text:
    """As compose does. A setting in `env_file` would override a default."""
    pieces, at = [], 0
    while found := _REFERENCE.search(text.value, at):
        pieces.append(text[at : found.start()])
        at = _closing(text.value, found.end()) if found["name"] else found.end()
        reference, name, operator = text[found.start() : at], found["bare"] or found["name"], found["operator"] or ""
        if not name:
            pieces.append(reference.meaning("$"))
            continue
        value = variables.get(name)
        is_set = value is not None and bool(value.here or not operator.startswith(":"))
        if operator.endswith("+" if is_set else "-"):
            other = interpolate(text[found.end() : at - 1], variables, env_file).through(reference)
            if env_file and value is None:
                ours = (
                    origin._replace(setting=(env_file, name))
                    if len(origin.spans) == len(reference.spans) + 1 and not origin.setting
                    else origin
                    for origin in other.origins
                )
                other = Text(other.value, tuple(ours))
            pieces.append(other)
        elif not operator.endswith("+"):
            pieces.append(reference.unset(name) if value is None else value.through(reference))
    return Text.join([*pieces, text[at:]])


def _closing(source: str, at: int) -> int:
    depth = 1
    for brace in re.finditer("[{}]", source[at:]):
        depth += 1 if brace[0] == "{" else -1
        if not depth:
            return at + brace.end()
    raise InputError("a ${ in it is not closed")


def read_variables(
    reader: Reader, file: str, dialect: Dialect, outer: Mapping[str, Text], earlier: Mapping[str, Text]
) -> dict[str, Text]:
    """Only compose expands the variables in such a file, and takes those of `outer` first."""
    reader.variable_files.add(file)
    text, variables = reader.text(file), dict[str, Text]()
    for found in re.finditer(_SETTING[dialect], text.value, re.MULTILINE | re.DOTALL):
        if found[2]:
            value = text[found.start(2) + 1 : found.end(2) - 1]
            value = unescaped(value, only='"\\') if found[2][0] == '"' else value
        else:
            value = text[found.start(3) : found.end(3)].strip()
            value = unescaped(value) if dialect == "systemd" else value
        expands = dialect == "compose" and not (found[2] or "").startswith("'")
        variables[found[1]] = interpolate(value, {**earlier, **variables, **outer}) if expands else value
    return variables


def unescaped(text: Text, only: str | None = None) -> Text:
    pieces, at = [], 0
    for found in re.finditer(r"\\(\r\n|.)", text.value, re.DOTALL):
        if only is None or found[1] in only:
            pieces += [text[at : found.start()], text[found.start() : found.end()].meaning(found[1][-1])]
            at = found.end()
    return Text.join([*pieces, text[at:]])


def split(text: Text, dialect: Dialect) -> list[Word]:
    """Quotes and backslashes count, but nothing is expanded."""
    words: list[Word] = []
    for found in _WORD.finditer(text.value):
        if found["stray"]:
            raise InputError("a quotation in its command is not closed")
        written, pieces = text[found.start() : found.end()], list[Text]()
        for each in _PIECE.finditer(written.value):
            piece, first = written[each.start() : each.end()], each[0][0]
            if dialect == "compose" and first in ";&|<>":  # compose drops the rest
                return [*words, Word(Text.join(pieces), written[: each.start()])] if pieces else words
            inner = piece[1:-1] if first in "'\"" else piece
            pieces.append(inner if first == "'" and dialect != "systemd" else unescaped(inner))
        words.append(Word(Text.join(pieces), written))
    return words
