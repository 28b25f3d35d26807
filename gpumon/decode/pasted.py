"""Undoes the wrapping of a pasted log: a terminal's, at its right edge, or an editor's, between words."""

import re
from itertools import pairwise

from gpumon.decode.blocks import GONE, Block
from gpumon.decode.prefixes import take_apart, writers
from gpumon.decode.quotes import is_exception

_WIDTHS = range(40, 400)
_MARGINS = range(60, 161)
_MID_WORD = re.compile(r"[A-Za-z_][a-z_]|\d\d|. ")
_LINE_START = re.compile(
    r' *File "|Traceback \(|During handling|The above exc|\[[A-Za-z]+\] |/\S+\.py:\d+: |  +[\w.]+\(|Loading '
)


def unwrapped(block: Block) -> Block:
    lines = block.data.decode(errors="replace").replace("\r\n", "\n").split("\n")
    carriers = _carriers(lines)
    lines = [line[len(carrier) :] for line, carrier in zip(lines, carriers, strict=True)]
    width = max(map(len, lines))
    if width in _WIDTHS and _breaks_in_sentences(lines, width):
        heads = {at: line + " " for at, line in enumerate(lines) if len(line) == width}
    elif width in _WIDTHS and _is_edge(lines, width):
        breaks = [at for at in range(len(lines) - 1) if _is_broken(lines[at], lines[at + 1], width)]
        heads = {at: lines[at].ljust(width) for at in breaks}
    else:
        heads = {at: lines[at].rstrip() + " " for at in _word_breaks(lines)}
    for at in sorted(heads, reverse=True):
        lines[at], lines[at + 1], carriers[at + 1] = heads[at] + lines[at + 1], GONE.decode(), ""
    return block._replace(data="\n".join(map(str.__add__, carriers, lines)).encode()) if heads else block


def _carriers(lines: list[str]) -> list[str]:
    """Each line's, if all have one and so got it after they were wrapped, as in a quotation."""
    relay = "".join(lines[0][: writer.end()] for writer in writers(lines[0])[:1])  # such as Ray's process
    carriers, streams = [], set()
    for line in lines:
        parts = take_apart(line)
        carrier = parts.carrier or (relay if line.startswith(relay) else "")
        if line.strip("\0"):
            streams.add(parts.stream)
            if not carrier or len(streams) > 1:
                return [""] * len(lines)
        carriers.append(carrier)
    return carriers


def _word_breaks(lines: list[str]) -> list[int]:
    """The lines that an editor broke, if there are enough of them to show that one did."""
    width = max((len(line) for line in lines if " " in line.strip()), default=0)  # a long path may stick out
    if width not in _MARGINS:
        return []
    breaks = _overflows(lines, width)
    telling = {lines[at] for at in breaks if not _may_stand_alone(lines[at + 1])}
    return breaks if len(telling) >= 2 and any(len(lines[at]) < width - 1 for at in breaks) else []


def _overflows(lines: list[str], width: int) -> list[int]:
    """The lines on which the next line's first word would not have fitted."""
    return [
        at
        for at, (line, following) in enumerate(pairwise(lines))
        if len(line.rstrip()) + 1 + len(following.partition(" ")[0]) > width
        and not (following.startswith(" ") or _starts_afresh(following, line))
        and not (is_exception(following) and take_apart(line).message)
    ]


def _breaks_in_sentences(lines: list[str], width: int) -> bool:
    """Whether lines that are alike, such as statistics, all met the edge at a blank, which was lost in copying."""
    full = [(line, following) for line, following in pairwise(lines) if len(line) == width]
    return (
        len(full) > 1
        and (width + 1) % 10 == 0
        and all(take_apart(line).logged and line[-1].isalnum() for line, _ in full)
        and all(re.match(r"[a-z]+:? ", following) and not _starts_afresh(following, line) for line, following in full)
    )


def _is_edge(lines: list[str], width: int) -> bool:
    """Whether the longest lines are as long as each other because a terminal wrapped them."""
    full = [at for at, line in enumerate(lines) if len(line) == width]
    broken = [at for at in full if not _starts_afresh(lines[at + 1], lines[at])]
    if len(broken) < 0.7 * len(full):  # cut at the edge, as a pager does
        return False
    if not any(_MID_WORD.fullmatch(lines[at][-1] + lines[at + 1][0]) for at in broken):
        return False
    # Ranks that print the same message give lines of one length too, but a sentence or a line of code follows each.
    different = {re.sub(r"\d", "", lines[at]) if _may_stand_alone(lines[at + 1]) else lines[at] for at in broken}
    if len(different) < (3 if width % 10 else 2):
        return False
    # An editor that wraps between words fills some lines too, but leaves others short.
    short = [
        at for at in _overflows(lines, width) if len(lines[at]) < width - 1 and not _may_stand_alone(lines[at + 1])
    ]
    return 5 * len(short) < len(different)


def _is_broken(line: str, following: str, width: int) -> bool:
    if len(line) == width - 1:  # a blank at the edge is lost in copying
        return not (_starts_afresh(following, line) or is_exception(following) or following.startswith(" "))
    return len(line) == width and not _starts_afresh(following, line)


def _may_stand_alone(line: str) -> bool:
    return bool(re.match(r"[A-Z][a-z]*[ :]|  ", line)) or is_exception(line)


def _starts_afresh(line: str, above: str) -> bool:
    parts, before = take_apart(line), take_apart(above)
    if not line or parts.prefixed or parts.outer_stamp or parts.container:
        return True
    if parts.carrier.strip(" `") and before.carrier:
        return True
    if before.logged and not before.message:
        return False
    in_series = len(line) > 12 and line[:12] == above[:12] and not above.endswith(",")  # such as a bar's updates
    return in_series or _LINE_START.match(line) is not None
