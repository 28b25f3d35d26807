"""Words to shell text, and the text of `sh -c` to words, as far as that is safe without running a shell."""

import re
import shlex
from collections.abc import Sequence

from msgspec import Struct

ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=.*", re.DOTALL | re.ASCII)

_BARE_START = r"(?sa)(?:[\w.+-]+=(?:~/)?|~/)(?=.)"
_TOKEN = r"""(?sx)
      (?P<blank>(?:[ \t]|\\\n)+|\#[^\n]*)
    | (?P<redirect>(?!<[\w./-]+>)(?:\d*[<>]|&>)[>&]?[ \t]*[\w./${}~-]+)
    | (?P<separator>&&|\|\||\|&?|[;&\n])
    | (?P<word>(?:<[\w./-]+>|\$\([^()]*\)|`[^`]*`|'[^']*'|"(?:[^"\\]|\\.)*"|\\[^\n]|[^\s'"\\;&|<>()`])+)
"""
_PIECE = r"""(?s)(?P<command>\$\([^()]*\)|`[^`]*`)|'[^']*'|"(?:[^"\\]|\\.)*"|\\?."""
_INERT = r"""'[^']*'|"(?:[^"\\$`]|\\[\\"])*"|\\[^\n]"""
_EXPANDS = r"""["\\$`*?\[{]"""


class Word(Struct, frozen=True):
    text: str
    start: int
    stop: int
    literal: bool  # the shell will not expand it


class Unexpanded(str):
    """A word of a pasted command that a shell would expand, such as `$MODEL`. It is printed as it was written."""

    source: str

    def __new__(cls, text: str, source: str) -> "Unexpanded":
        word = super().__new__(cls, text)
        word.source = source
        return word


def quote(word: str) -> str:
    """One word, with a leading `NAME=` or `~/` left bare so that the shell still sees it."""
    if isinstance(word, Unexpanded):
        return word.source
    bare = re.match(_BARE_START, word)
    return bare[0] + shlex.quote(word[bare.end() :]) if bare else shlex.quote(word)


def join(words: Sequence[str]) -> str:
    return " ".join(map(quote, words))


def simple_commands(script: str) -> list[list[Word]]:
    """Empty if the script has subshells, here-documents or anything else that only a shell can follow."""
    commands: list[list[Word]] = [[]]
    at = 0
    while at < len(script):
        token = re.compile(_TOKEN).match(script, at)
        if not token:
            return []
        if token.lastgroup == "separator":
            commands.append([])
        elif token.lastgroup == "word":
            literal = not re.search(_EXPANDS, re.sub(_INERT, "", token[0]))
            commands[-1].append(Word(_unquoted(token[0]), at, token.end(), literal))
        at = token.end()
    return list(filter(None, commands))


def _unquoted(word: str) -> str:
    """A substituted command is part of its word, with whatever blanks and quotes it holds."""
    return "".join(
        piece[0] if piece["command"] else "".join(shlex.split(piece[0])) for piece in re.finditer(_PIECE, word)
    )


def spliced(script: str, words: Sequence[Word], start: int, stop: int, new: Sequence[str]) -> str:
    """The script with `new` in place of `words[start:stop]`, and the rest of its text untouched."""
    if start == stop == 0:
        return f"{script[: words[0].start]}{join(new)} {script[words[0].start :]}"
    if start == stop:
        return f"{script[: words[start - 1].stop]} {join(new)}{script[words[start - 1].stop :]}"
    before, after = script[: words[start].start], script[words[stop - 1].stop :]
    # What stands between the words, such as a redirection, is no part of them.
    between = "".join(script[words[at].stop : words[at + 1].start] for at in range(start, stop - 1))
    after = between.rstrip(" ") + after if between.strip("\\\n\t ") else after
    if new:
        return before + join(new) + after
    return before + after.removeprefix(" ") if after.startswith(" ") else before.removesuffix(" ") + after
