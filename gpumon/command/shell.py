"""Words to shell text, and the text of `sh -c` to words, as far as that is safe without running a shell."""

import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass

ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=.*", re.DOTALL | re.ASCII)

_NAMED = re.compile(r"([\w.+-]+=)(.+)", re.DOTALL | re.ASCII)
_TOKEN = re.compile(
    r"""
      (?P<blank>(?:[ \t]|\\\n)+|\#[^\n]*)
    | (?P<redirect>(?!<redacted>)(?:\d*[<>]|&>)[>&]?[ \t]*[\w./${}~-]+)
    | (?P<separator>&&|\|\||\|&?|[;&\n])
    | (?P<word>(?:<redacted>|'[^']*'|"(?:[^"\\]|\\.)*"|\\.|[^\s'"\\;&|<>()`])+)
    """,
    re.DOTALL | re.VERBOSE,
)
_INERT = re.compile(r"""'[^']*'|"(?:[^"\\$`]|\\[\\"])*"|\\[^\n]""")
_EXPANDS = re.compile(r"""["\\$`*?\[{]""")


@dataclass(frozen=True)
class Word:
    text: str
    start: int
    stop: int


def quote(word: str) -> str:
    """One word, with a leading `NAME=` or `~/` left bare so that the shell still sees it."""
    if named := _NAMED.fullmatch(word):
        return named[1] + shlex.quote(named[2])
    if word.startswith("~/") and len(word) > 2:
        return "~/" + shlex.quote(word[2:])
    return shlex.quote(word)


def join(words: Sequence[str]) -> str:
    return " ".join(map(quote, words))


def literal_commands(script: str) -> list[list[Word]]:
    """The script's simple commands whose words the shell would not expand.

    Empty if it has subshells, here-documents or anything else that only a shell can follow.
    """
    commands: list[list[re.Match[str]]] = [[]]
    at = 0
    while at < len(script):
        token = _TOKEN.match(script, at)
        if not token:
            return []
        if token.lastgroup == "separator":
            commands.append([])
        elif token.lastgroup == "word":
            commands[-1].append(token)
        at = token.end()
    return [
        [Word(shlex.split(token[0])[0], *token.span()) for token in tokens]
        for tokens in commands
        if tokens and not any(_EXPANDS.search(_INERT.sub("", token[0])) for token in tokens)
    ]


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
