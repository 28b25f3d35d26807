"""Undoes the wrapping of a log that was copied from a terminal, where many lines end at its right edge."""

import re

from gpumon.decode.blocks import GONE, Block
from gpumon.decode.prefixes import take_apart
from gpumon.decode.quotes import is_exception

_WIDTHS = range(40, 400)


def unwrapped(block: Block) -> Block:
    lines = block.data.decode(errors="replace").replace("\r\n", "\n").split("\n")
    width = max(map(len, lines))
    if width not in _WIDTHS or not _is_edge(lines, width):
        return block
    for at in reversed([at for at in range(len(lines) - 1) if _is_broken(lines[at], lines[at + 1], width)]):
        lines[at], lines[at + 1] = lines[at].ljust(width) + lines[at + 1], GONE.decode()
    return block._replace(data="\n".join(lines).encode())


def _is_edge(lines: list[str], width: int) -> bool:
    """Whether the longest lines are as long as each other because a terminal wrapped them."""
    full = [at for at, line in enumerate(lines) if len(line) == width]
    broken = [at for at in full if not _starts_afresh(lines[at + 1])]
    if len(broken) < 0.7 * len(full):  # cut at the edge, as a pager does
        return False
    # Ranks that print the same message give lines of one length too, but a sentence or a line of code follows each.
    different = {re.sub(r"\d", "", lines[at]) if _may_stand_alone(lines[at + 1]) else lines[at] for at in broken}
    if len(different) < (3 if width % 10 else 2):
        return False
    # An editor that wraps between words fills some lines, but leaves most of them a little short.
    nearly = [at for at, line in enumerate(lines) if 2 <= width - len(line) < 8 and not _starts_afresh(lines[at + 1])]
    return len(nearly) < len(full)


def _is_broken(line: str, following: str, width: int) -> bool:
    if len(line) == width - 1:  # a blank at the edge is lost in copying
        return not (_starts_afresh(following) or is_exception(following) or following.startswith(" "))
    return len(line) == width and not _starts_afresh(following)


def _may_stand_alone(line: str) -> bool:
    return bool(re.match(r"[A-Z][a-z]*[ :]|  ", line)) or is_exception(line)


def _starts_afresh(line: str) -> bool:
    parts = take_apart(line)
    carried = bool(parts.carrier.strip(" `"))
    return not line or parts.prefixed or carried or parts.message.startswith(('File "', "Traceback ("))
