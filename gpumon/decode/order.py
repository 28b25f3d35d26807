"""Puts lines in the order in which they were written: a file that has its newest first, and several files."""

import heapq
import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice

from gpumon.decode.blocks import Block
from gpumon.decode.clock import aligned, nearest, read_stamp
from gpumon.decode.scan import stamped_lines
from gpumon.records import Line

_STAMPS_JUDGED = 300
_MAX_HELD = 100_000  # lines of a file that are kept back to see whether a stamp follows them


def is_newest_first(block: Block) -> bool:
    latest: dict[tuple[object, ...], float] = {}
    back = forward = 0
    for _, parts in islice(stamped_lines(block.data), _STAMPS_JUDGED):
        # One step back of the engine's clock may be two ranks out of turn; a carrier's clock keeps better order.
        for weight, text in ((1, parts.stamp), (2, parts.outer_stamp)):
            if stamp := read_stamp(text):
                clock = (weight, stamp.form, parts.stream)
                before = latest.get(clock, stamp.seconds)
                latest[clock] = nearest(stamp.seconds, before, stamp.period)
                back += weight * (latest[clock] < before)
                forward += weight * (latest[clock] > before)
    return back >= 2 and back > 3 * forward


def reversed_blocks(blocks: list[Block]) -> Iterator[Block]:
    while blocks:
        block = blocks.pop()
        lines = block.data.split(b"\n")[-2::-1]
        yield Block(b"\n".join(lines) + b"\n", block.first + len(lines) - 1, -1)


def merged(files: Sequence[Iterator[tuple[Line, bool]]]) -> Iterator[Line]:
    """The files' lines by time, counted from the first. Each comes with whether it has a stamp of its own."""
    queues = [_sortable(lines) for lines in files]
    heads = [(head, queue) for queue in queues if (head := next(queue, None))]
    reference = next((head[0] for head, _ in heads if head[0] < math.inf), 0.0)
    shifted = [
        _shifted(chain([head], queue), aligned(head[0], reference) - head[0] if head[0] < math.inf else 0)
        for head, queue in heads
    ]
    origin = now = None
    for moment, line in heapq.merge(*shifted, key=lambda entry: entry[0]):
        if moment < math.inf and (line.t is not None or origin is not None):
            origin = moment if origin is None else origin
            now = round(moment - origin, 6)
        yield Line(now, line.number, line.text, line.source)


def _sortable(lines: Iterator[tuple[Line, bool]]) -> Iterator[tuple[float, Line]]:
    """Each line with the time to sort it by: never, for those after the file's last stamp, such as a traceback."""
    held: list[Line] = []
    for line, stamped in lines:
        held.append(line)
        if not stamped and abs(line.number - held[0].number) < _MAX_HELD:
            continue
        if line.t is None:
            break
        for each in held:
            yield (line.t if each.t is None else each.t), each
        held.clear()
    for line in chain(held, (line for line, _ in lines)):
        yield math.inf, line


def _shifted(entries: Iterable[tuple[float, Line]], shift: float) -> Iterator[tuple[float, Line]]:
    for moment, line in entries:
        yield moment + shift, line
