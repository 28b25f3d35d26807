"""The ways to put a word into a command, change it or take it out, in the style of the words around it.

A word may stand inside several layers of quoting, so more than one way is offered, and reading back picks.
"""

import re
import shlex
from collections.abc import Callable, Iterator, Mapping, Sequence

from gpumon.command.flags import Mention
from gpumon.deploy import tree_edits
from gpumon.deploy.service import Item, Word
from gpumon.deploy.text import Edit, Span, Text, line_break, line_end, line_start

Contents = Mapping[str, str]

_SAFE = re.compile(r"[\w.,:/=+-]+", re.ASCII)
_TOKEN_END = re.compile(r"[\w.]*\Z")
_TOKEN_START = re.compile(r"[\w.]*")
_GAP = r"(?:[ \t]|\\?\r?\n)"
_NEW_LINE = re.compile(r"(?P<blank>[ \t]*)(?P<continued>\\?)\r?\n(?P<margin>[ \t]*)\Z")
_OUTER_QUOTING: tuple[Callable[[str], str], ...] = (
    lambda text: text,
    lambda text: text.replace('"', '\\"'),
    lambda text: text.replace("'", "''"),
    lambda text: text.replace('\\"', '\\\\"').replace('"', '\\"'),
)


def differing(old: Text, new: str) -> tuple[Text, str]:
    """The part of a word that has to change, as whole numbers or names, and what it becomes."""
    head = _same_start(old.value, new)
    start = len(head) - len(found[0] if (found := _TOKEN_END.search(head)) else "")
    tail = _same_start(old.value[start:][::-1], new[start:][::-1])[::-1]
    kept = len(tail) - len(found[0] if (found := _TOKEN_START.match(tail)) else "")
    if start == len(old) - kept and start:  # only an addition, which needs something to hold on to
        start -= len(found[0] if (found := _TOKEN_END.search(old.value[:start])) else "") or 1
    return old[start : len(old) - kept], new[start : len(new) - kept]


def change_text(contents: Contents, old: Text, new: str) -> Iterator[list[Edit]]:
    """Where it is defined."""
    part, value = differing(old, new)
    if not part or any(not origin.spans or origin.lock for origin in part.origins):
        return
    if len({origin.spans[:-1] for origin in part.origins}) > 1 or not part.spans:
        return  # put together from several places
    if setting := part.origins[0].setting:
        file, name = setting
        default = Text.join(old[at : at + 1] for at, origin in enumerate(old.origins) if origin.setting == setting)
        line = f"{name}={shlex.quote(default.value.replace(part.value, value, 1))}"
        content = contents[file]
        end, newline = len(content), line_break(content, len(content))
        yield [Edit(file, end, end, newline + line if content[-1:] not in ("", "\n") else line + newline)]
    span = part.spans[-1]
    spellings = (value, f'"{value}"') if _SAFE.fullmatch(value) else (value, shlex.quote(value), _double(value))
    for spelling in dict.fromkeys(outer(each) for each in spellings for outer in _OUTER_QUOTING):
        yield [Edit(*span, spelling)]


def insert_after(
    contents: Contents, words: Sequence[Word], mentions: Sequence[Mention], new: Sequence[str], avoid: Sequence[Span]
) -> Iterator[list[Edit]]:
    """Behind the last flag that is written in the command itself, else behind one that a variable holds."""
    flagged = {at for mention in mentions for at in range(mention.start, mention.stop)}
    groups = [(mention.start, mention.stop) for mention in mentions]
    others = [(at, at + 1) for at in range(len(words)) if at not in flagged]
    valued = next((each for each in reversed(mentions) if each.stop > each.start + 1 and words[each.start].place), None)

    def unlikely(group: tuple[int, int]) -> tuple[bool, bool, bool]:
        place = words[group[0]].place
        spans = place[:1].spans if isinstance(place, Text) else ()
        avoided = any(one.file == two.file and two.start <= one.start < two.stop for one in spans for two in avoid)
        return avoided, group in others, len(spans) > 1

    for start, stop in sorted([*groups[::-1], *others[-1:]], key=unlikely):
        first, last = words[start].place, words[stop - 1].place
        if isinstance(first, Text) and isinstance(last, Text) and (span := _stretch(first, last)):
            yield from _insert_among_blanks(contents[span.file], span, words[valued.start :][:2] if valued else (), new)
        elif isinstance(last, Item):
            places = [word.place for word in (words[valued.start :][:2] if valued else words[start:stop])]
            like = [place.node for place in places if isinstance(place, Item)] or [last.node]
            # A value may be quoted only because it is a number, which says nothing about style.
            items = [tree_edits.scalar(word, like[-1 if at else 0]) for at, word in enumerate(new)]
            yield from tree_edits.add_items(last.sequence, last.node, items)


def insert_before(
    contents: Contents, word: Text, new: Sequence[str], *, own_line: bool = False
) -> Iterator[list[Edit]]:
    for span in word[:1].spans[:1]:
        content = contents[span.file]
        gap = _gap_before(content, span.start) if own_line else " "
        for outer in _OUTER_QUOTING:
            yield [Edit(span.file, span.start, span.start, outer(" ".join(map(shlex.quote, new))) + gap)]


def remove(contents: Contents, words: Sequence[Word]) -> Iterator[list[Edit]]:
    first, last = words[0].place, words[-1].place
    if isinstance(first, Item) and isinstance(last, Item) and first.sequence is last.sequence:
        yield from tree_edits.remove_items(first.sequence, first.node, last.node)
    elif isinstance(first, Text) and isinstance(last, Text) and (span := _stretch(first, last)):
        content = contents[span.file]
        if re.search(r"(?<!\S)[#<>]|\d>|`", content[span.start : span.stop]):
            return  # a comment or a redirection stands among them
        before = re.search(rf"{_GAP}*\Z", content[max(0, span.start - 400) : span.start])
        start, gap = span.start - len(before[0] if before else ""), before[0] if before else ""
        rest = content[span.stop : line_end(content, span.stop)]
        blanks = len(rest) - len(rest.lstrip(" \t"))
        shares_line = "\n" in gap and rest.strip() not in ("", "\\") and blanks
        # In a unit, comments may stand between a backslash and the line that it continues on.
        continued = (
            re.search(r"([ \t]*\\)(?:\r?\n[ \t]*[#;][^\r\n]*)+\Z", content[:start]) if not rest.strip() else None
        )
        if continued:
            yield [Edit(span.file, *continued.span(1)), Edit(span.file, start, span.stop)]
        if gap and not shares_line:
            yield [Edit(span.file, start, span.stop)]
        after = re.compile(f"{_GAP}*").match(content, span.stop)
        yield [Edit(span.file, span.start, span.stop + blanks if shares_line or not after else after.end())]


def remove_variable(contents: Contents, name: str, value: Text) -> Iterator[list[Edit]]:
    """Where a script or a unit sets it to plain text: on a line of its own, or among a command's words."""
    for file, start, stop in value.spans if len(value.spans) == 1 else ():
        content = contents[file]
        setting = rf"""(["']?){name}=(["']?){re.escape(content[start:stop])}\2\1"""
        line = content[line_start(content, start) : line_end(content, stop)]
        if re.fullmatch(rf"[ \t]*(?:export |Environment=)?{setting}[ \t]*", line):
            yield [Edit(file, line_start(content, start), content.find("\n", stop) + 1 or len(content))]
        for found in re.finditer(rf"(?<!\S)(?:(?:-e|--env)[ =])?{setting}[ \t]+(?:\\\r?\n[ \t]*)?(?=[\w./-])", content):
            if found.start() <= start < found.end():
                yield [Edit(file, *found.span())]


def _same_start(one: str, two: str) -> str:
    return one[: next((at for at, pair in enumerate(zip(one, two, strict=False)) if pair[0] != pair[1]), len(two))]


def _double(value: str) -> str:
    return '"' + value.replace('"', '\\"') + '"'


def _stretch(first: Text, last: Text) -> Span | None:
    """From one word to another, in the text that the first is written in: the last may end in a variable."""
    start, stop = first[:1].spans, last[-1:].spans
    depth = len(start) - 1
    if not start or len(stop) <= depth or start[:depth] != stop[:depth] or start[-1].file != stop[depth].file:
        return None
    return start[-1]._replace(stop=stop[depth].stop)


def _gap_before(content: str, at: int) -> str:
    """What sets this word off from the one before it, without any comment."""
    start = line_start(content, at)
    found = _NEW_LINE.search(content[line_start(content, max(0, start - 1)) : at])
    if not found:
        return " "
    return (" \\" if found["continued"] else "") + line_break(content, at) + found["margin"]


def _insert_among_blanks(content: str, after: Span, like: Sequence[Word], new: Sequence[str]) -> Iterator[list[Edit]]:
    written = [word.place for word in like if isinstance(word.place, Text)]
    quotes = [
        each.value[0] if each.value[0] in "'\"" and not re.search("[$ {]", each.value) else "" for each in written
    ]
    flag_quote, value_quote = quotes if len(quotes) == 2 else ("", "")
    pair = _stretch(*written) if len(written) == 2 else None
    gap = _gap_before(content, _first_flag(content, after))
    is_apart = (
        pair and pair.file == after.file and "\n" in content[pair.start : pair.stop] and "\n" not in written[1].value
    )
    styled = [
        f"{quote}{word}{quote}" if _SAFE.fullmatch(word) else shlex.quote(word)
        for word, quote in zip(new, [flag_quote, *[value_quote] * len(new)], strict=False)
    ]
    end = line_end(content, after.stop)
    keeps_comment = "\n" in gap and "\\" not in gap and re.match(r"[ \t]+#", content[after.stop : end])
    aligned = re.search(r"[ \t]{2,}\\\r?\n\Z", content[: line_start(content, after.start)][-400:])
    if aligned and "\\" in gap:
        previous = line_start(content, line_start(content, after.start) - 1)
        column = line_end(content, previous) - 1 - previous
        gap = " " * max(0, column - (after.stop - line_start(content, after.stop)) - 1) + gap
    spellings = [styled, [word if _SAFE.fullmatch(word) else _double(word) for word in new], list(new)]
    for each_gap, at in dict.fromkeys([(gap, end if keeps_comment else after.stop), (" ", after.stop)]):
        texts = (outer((each_gap if is_apart else " ").join(each)) for each in spellings for outer in _OUTER_QUOTING)
        yield from ([Edit(after.file, at, at, each_gap + text)] for text in dict.fromkeys(texts))


def _first_flag(content: str, span: Span) -> int:
    """Where several flags share a line of a command that has many, a new one still gets a line of its own."""
    start = line_start(content, span.start)
    leading = re.compile(r"""[ \t]*(?=["']?-{1,2}[A-Za-z])""").match(content, start)
    return leading.end() if leading else span.start
