"""Where samples wait to be polled."""

from collections import deque
from collections.abc import Hashable, Iterator
from threading import Lock

from gpumon.records import Host, Machine, Memory, Metrics, Neighbour, Notice, Processes, Record

LIMIT = 4096
_BATCH = 256
_PEAKS_KEPT = LIMIT // 8


class Outbox:
    """Bounded: when nobody polls, the older half is thinned to the records that hold a peak."""

    def __init__(self) -> None:
        self._records: deque[Record] = deque()
        self._lock = Lock()

    def put(self, record: Record) -> None:
        with self._lock:
            self._records.append(record)
            if len(self._records) > LIMIT:
                older = [self._records.popleft() for _ in range(LIMIT // 2)]
                self._records.extendleft(reversed(_thinned(older)))

    def take(self) -> list[Record]:
        with self._lock:
            return [self._records.popleft() for _ in range(min(len(self._records), _BATCH))]


def _thinned(records: list[Record]) -> list[Record]:
    first: dict[type, int] = {}
    last: dict[type, int] = {}
    peaks: dict[Hashable, tuple[float, int]] = {}
    for position, record in enumerate(records):
        first.setdefault(type(record), position)
        last[type(record)] = position
        for key, value in _figures(record):
            if value is not None and (key not in peaks or value > peaks[key][0]):
                peaks[key] = value, position
    ranked = sorted(peaks, key=lambda key: (not isinstance(key, str), -peaks[key][0]))  # processes come last
    kept = {*first.values(), *last.values(), *(peaks[key][1] for key in ranked[:_PEAKS_KEPT])}

    thinned: list[Record] = []
    for position, record in enumerate(records):
        if isinstance(record, Machine) and thinned and isinstance(thinned[-1], Machine):
            thinned[-1] = record
        elif position in kept or isinstance(record, Machine | Neighbour | Notice):
            thinned.append(record)
    return thinned


def _figures(record: Record) -> Iterator[tuple[Hashable, float | None]]:
    match record:
        case Memory():
            yield from ((f"gpu {position}", used) for position, used in enumerate(record.used))
        case Processes():
            yield from (((row.pid, row.gpu), row.used) for row in record.rows)
        case Host():
            yield from {"host": record.used, "engine": record.engine}.items()
        case Metrics():
            yield from {"kv": record.kv_usage, "running": record.running, "waiting": record.waiting}.items()
