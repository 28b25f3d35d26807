"""Expands a shell's words as far as plain variables go. All else becomes unknown."""

import posixpath
import re
from collections.abc import Iterator, Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace

from gpumon.deploy.service import Word
from gpumon.deploy.shell_syntax import piece_end
from gpumon.deploy.text import Span, Text

Value = Text | tuple[Word, ...]  # the second is an array

_NAME = re.compile(r"\$(?:[A-Za-z_]\w*|[\d@*#?$!-])", re.ASCII)
_BRACED = re.compile(r"\$\{([A-Za-z_]\w*|\d+|[@*#])(\[[@*0]\])?(?:(:?[-=+?])(.*))?\}", re.DOTALL | re.ASCII)
_COMMENT = re.compile(r"`\s*#[^`]*`|\$\(\s*:\s[^()]*\)")
_BRACE_LIST = re.compile(r"\{.*(,|\.\.).*\}", re.DOTALL)
# The ways in which a script asks for its own folder, without their quotes.
_OWN_FOLDER = re.compile(
    r"(?:\$\((?:cd|realpath|readlink -f) (?:-\S* )?)?\$\(dirname (?:-- )?(?:\$\((?:realpath|readlink -f) )?"
    r"\$\{?(?:0|BASH_SOURCE(?:\[0\])?)\}?\)+(?P<up>(?:/\.\.)*)(?:[\s\d&>]|/dev/null)*(?:(?:&&|;) *pwd(?: -P)? *)?\)?"
)


class Scope(Struct):
    variables: dict[str, Value]
    exported: set[str]
    directory: str
    script: str = ""  # its path
    arguments: tuple[Word, ...] = ()
    conditional: list[Span] = []

    @classmethod
    def of(cls, env: Mapping[str, Text], directory: str) -> "Scope":
        return cls(dict(env), set(env), directory)

    def copy(self) -> "Scope":
        return replace(self, variables=dict(self.variables), exported=set(self.exported))

    @property
    def env(self) -> dict[str, Text]:
        return {name: each for name, each in self.variables.items() if name in self.exported and isinstance(each, Text)}

    def words(self, written: Sequence[Text]) -> list[Word]:
        return [word for each in written for word in self._fields(each)]

    def value(self, written: Text, *, quoted: bool = False) -> Text:
        """Without splitting, as in an assignment."""
        return Text.join(_joined(piece) for piece, _ in self._pieces(written, quoted=quoted))

    def _fields(self, written: Text) -> list[Word]:
        fields: list[list[Text]] = []
        is_open, pieces = False, list(self._pieces(written))
        arrays = [(piece, splits) for piece, splits in pieces if isinstance(piece, tuple)]
        if len(arrays) == 1 and not any(piece for piece, _ in pieces if isinstance(piece, Text)):
            words, splits = arrays[0]
            return [part for word in words for part in (_split(word) if splits else [word])]
        for piece, splits in pieces:
            text = _joined(piece)
            for part in re.finditer(r"[ \t\n]+|[^ \t\n]+" if splits else r"(?s)\A.*", text.value):
                if splits and part[0][0] in " \t\n":
                    is_open = False
                    continue
                if not is_open:
                    fields.append([])
                fields[-1].append(text[part.start() : part.end()])
                is_open = True
        texts = [Text.join(each) for each in fields]
        if len(texts) == 1:
            return [Word(written.unknown() if _has_brace_list(written) else texts[0], written)]
        return [Word(text, text) for text in texts]

    def _pieces(self, text: Text, *, quoted: bool = False) -> Iterator[tuple[Value, bool]]:
        """Each with whether the shell splits it at blanks."""
        at, source = 0, text.value
        while at < len(source):
            name = _NAME.match(source, at)
            end = name.end() if name else piece_end(text, at, quoted=quoted)
            piece, first = text[at:end], source[at]
            if first == "\\" and len(piece) > 1:
                if not piece.value.endswith("\n"):
                    yield (piece if quoted and piece.value[1] not in '$`"\\' else piece.meaning(piece.value[1])), False
            elif len(piece) == 1:
                is_home = not quoted and at == 0 and re.match(r"~(/|$)", source)
                yield (self._variable(piece, "HOME") if is_home else piece), False
            elif first == "'":
                yield piece[1:-1], False
            elif first == '"':
                yield Text(), False
                yield from ((inner, False) for inner, _ in self._pieces(piece[1:-1], quoted=True))
            elif source.startswith("$'", at):
                yield (piece.unknown() if "\\" in piece.value else piece[2:-1]), False
            elif name:
                yield self._variable(piece, name[0][1:]), True
            elif braced := _BRACED.fullmatch(piece.value):
                yield from self._braced(piece, braced, quoted=quoted)
            elif not _COMMENT.fullmatch(piece.value):
                yield self._substituted(piece), False
            at = end

    def _braced(self, reference: Text, parts: re.Match[str], *, quoted: bool) -> Iterator[tuple[Value, bool]]:
        name, index, operator = parts[1], parts[2] or "", parts[3] or ""
        value = self._variable(reference, name, index)
        here = _joined(value).here
        is_set = bool(here) or (not operator.startswith(":") and name in self.variables)
        other = reference[parts.start(4) : parts.end(4)]
        if operator.endswith("+") and not here.known:
            yield reference.unknown(), False
        elif operator.endswith("+"):
            self.conditional += reference.spans[-1:]
            yield from self._inside(other, reference, quoted=quoted) if is_set else ()
        elif is_set or not operator or operator.endswith("?"):
            yield value, True
        else:
            self.conditional += reference.spans[-1:]
            if operator.endswith("="):
                self.variables[name] = self.value(other)
            yield from self._inside(other, reference, quoted=quoted)

    def _inside(self, text: Text, reference: Text, *, quoted: bool) -> Iterator[tuple[Value, bool]]:
        """The word of `${NAME:-word}`."""
        for piece, splits in self._pieces(text, quoted=quoted and '"' not in text.value):
            is_blank = isinstance(piece, Text) and piece.value in (" ", "\t") and not re.search("['\"]", text.value)
            if isinstance(piece, Text) and piece.value == " " and re.fullmatch(r"""[^'"]+ (['"])\S*\1""", text.value):
                is_blank = True  # --flag "$VALUE"
            yield (piece.through(reference) if isinstance(piece, Text) else piece), splits or is_blank

    def _variable(self, reference: Text, name: str, index: str = "") -> Value:
        value = self.variables.get(name)
        if name in ("@", "*"):
            value, index = self.arguments, f"[{name}]"
        elif name == "#":
            value = Text.plain(str(len(self.arguments)), "is computed")
        elif name in ("0", "BASH_SOURCE", "PWD"):
            value = Text.plain(self.directory if name == "PWD" else self.script, "is computed")
        elif name.isdigit():
            value = self.arguments[int(name) - 1 :][:1] or None
        elif name in ("?", "$", "!", "-", "RANDOM"):
            return reference.unknown()
        if value is None:
            return (
                () if index == "[@]" else reference.unset(f"the script's argument {name}" if name.isdigit() else name)
            )
        if isinstance(value, tuple) and index == "[@]":
            return value
        return _joined(value[:1] if isinstance(value, tuple) and index != "[*]" else value).through(reference)

    def _substituted(self, piece: Text) -> Text:
        bare = re.sub(r"(?<=\()\s+|\s+(?=\))", "", piece.value.replace('"', ""))
        if self.script and (own := _OWN_FOLDER.fullmatch(bare)):
            return Text.plain(posixpath.normpath(posixpath.dirname(self.script) + own["up"]), "is computed")
        return Text.plain(self.directory, "is computed") if bare in ("$(pwd)", "`pwd`") else piece.unknown()


def _joined(value: Value) -> Text:
    if isinstance(value, Text):
        return value
    return Text.join(piece for word in value for piece in (Text.plain(" "), word.text))[1:]


def _split(word: Word) -> list[Word]:
    parts = [word.text[found.start() : found.end()] for found in re.finditer(r"[^ \t\n]+", word.text.value)]
    return [word] if [len(part) for part in parts] == [len(word.text)] else [Word(part, part) for part in parts]


def _has_brace_list(written: Text) -> bool:
    """`{a,b}` outside quotes is several words."""
    bare, at = "", 0
    while at < len(written):
        end = piece_end(written, at)
        bare, at = bare + (written.value[at] if end == at + 1 else "_"), end
    return bool(_BRACE_LIST.search(bare))
