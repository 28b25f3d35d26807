"""Undoes the wrapping of a pasted log: a terminal's, at its right edge, or an editor's, between words."""

import re
from itertools import pairwise

from gpumon.decode.blocks import GONE, Block
from gpumon.decode.prefixes import take_apart
from gpumon.decode.quotes import is_exception

_WIDTHS = range(40, 400)
_MARGINS = range(60, 161)
_LINE_START = re.compile(r' *File "|Traceback \(|\[[A-Za-z]+\] |/\S+\.py:\d+: |  +[\w.]+\(|Loading ')


def unwrapped(block: Block) -> Block:
    lines = block.data.decode(errors="replace").replace("\r\n", "\n").split("\n")
    width = max(map(len, lines))
    if width in _WIDTHS and _is_edge(lines, width):
        breaks = [at for at in range(len(lines) - 1) if _is_broken(lines[at], lines[at + 1], width)]
        heads = {at: lines[at].ljust(width) for at in breaks}
    else:
        heads = {at: lines[at].rstrip() + " " for at in _word_breaks(lines)}
    for at in sorted(heads, reverse=True):
        lines[at], lines[at + 1] = heads[at] + lines[at + 1], GONE.decode()
    return block._replace(data="\n".join(lines).encode()) if heads else block


def _word_breaks(lines: list[str]) -> list[int]:
    """The lines after which the next word did not fit, if there are enough of them to show that it was wrapped."""
    width = max((len(line) for line in lines if " " in line.strip()), default=0)  # a long path may stick out
    if width not in _MARGINS:
        return []
    breaks = [
        at
        for at, (line, following) in enumerate(pairwise(lines))
        if len(line.rstrip()) + 1 + len(following.partition(" ")[0]) > width
        and not (following.startswith(" ") or _starts_afresh(following, line))
        and not (is_exception(following) and take_apart(line).message)
    ]
    telling = {lines[at] for at in breaks if not _may_stand_alone(lines[at + 1])}
    return breaks if len(telling) >= 2 and any(len(lines[at]) < width for at in breaks) else []


def _is_edge(lines: list[str], width: int) -> bool:
    """Whether the longest lines are as long as each other because a terminal wrapped them."""
    full = [at for at, line in enumerate(lines) if len(line) == width]
    broken = [at for at in full if not _starts_afresh(lines[at + 1], lines[at])]
    if len(broken) < 0.7 * len(full):  # cut at the edge, as a pager does
        return False
    # Ranks that print the same message give lines of one length too, but a sentence or a line of code follows each.
    different = {re.sub(r"\d", "", lines[at]) if _may_stand_alone(lines[at + 1]) else lines[at] for at in broken}
    if len(different) < (3 if width % 10 else 2):
        return False
    # An editor that wraps between words fills some lines, but leaves most of them a little short.
    nearly = [
        at
        for at, line in enumerate(lines)
        if 2 <= width - len(line) < 8 and not _starts_afresh(lines[at + 1], lines[at])
    ]
    return len(nearly) < len(full)


def _is_broken(line: str, following: str, width: int) -> bool:
    if len(line) == width - 1:  # a blank at the edge is lost in copying
        return not (_starts_afresh(following, line) or is_exception(following) or following.startswith(" "))
    return len(line) == width and not _starts_afresh(following, line)


def _may_stand_alone(line: str) -> bool:
    return bool(re.match(r"[A-Z][a-z]*[ :]|  ", line)) or is_exception(line)


def _starts_afresh(line: str, above: str) -> bool:
    parts = take_apart(line)
    if not line or parts.prefixed or parts.carrier.strip(" `") or _LINE_START.match(line):
        return True
    return len(line) > 12 and line[:12] == above[:12]  # one of a series, such as a bar's updates
