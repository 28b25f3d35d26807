"""Which of a long stretch of statistics lines a launch must see for its report to be that of them all."""

from collections.abc import Iterable, Sequence

from gpumon.decode.readings import Columns
from gpumon.run.pressure import NEARLY_FULL

_OPENING = 10  # readings that may be the engine's own warm-up
_FIRST_OF_A_KIND = 4  # enough to show that a state lasts, and to quote it
_CHART_POINTS = 100  # the fewest that the cache's use is drawn from


class ReadingSieve:
    """Lets through the ends, the records, the first of each kind, every preemption, and peaks enough for a chart."""

    def __init__(self) -> None:
        self._seen = 0
        self._wanted = dict.fromkeys(("busy", "queued", "crowded"), _FIRST_OF_A_KIND)
        self._records: dict[str, float] = {}

    def choose(self, columns: Columns) -> Iterable[int]:
        count = len(next(iter(columns.values())))
        if not {"kv_usage", "running", "waiting"} <= columns.keys():
            return range(count)
        usage, running, waiting = columns["kv_usage"], columns["running"], columns["waiting"]
        usage = list(map(max, usage, columns["side_usage"])) if "side_usage" in columns else usage
        waiting = list(map(float.__add__, waiting, columns["swapped"])) if "swapped" in columns else waiting
        queued = _where(waiting)
        crowded = [at for at in queued if usage[at] >= NEARLY_FULL]

        chosen = {*range(min(count, _OPENING - self._seen)), count - 1, *queued[-1:], *crowded[-1:]}
        chosen.update(_where(columns.get("preempted", ())))
        if self._wanted["busy"]:
            chosen.update(self._first("busy", _where(columns.get("generated", ()))))
        chosen.update(self._first("queued", queued), self._first("crowded", crowded))
        for name, column in (("usage", usage), ("running", running)):
            chosen.update(self._record(name, column, range(count)))
        for name, among in (("queued", queued), ("crowded", crowded)):
            served = [at for at in among if running[at]]
            for kind, positions in ((name, among), (f"{name} and served", served)):
                chosen.update(self._record(kind, [running[at] + waiting[at] for at in positions], positions))

        self._seen += count
        stretch, drawn = max(1, self._seen // _CHART_POINTS), columns["kv_usage"]
        chosen.update(drawn.index(max(drawn[at : at + stretch]), at) for at in range(0, count, stretch))
        return chosen

    def _first(self, kind: str, positions: list[int]) -> list[int]:
        first = positions[: self._wanted[kind]]
        self._wanted[kind] -= len(first)
        return first

    def _record(self, kind: str, figures: list[float], positions: Sequence[int]) -> list[int]:
        """The first with the highest figure, if no earlier one had as much."""
        highest = max(figures, default=-1)
        if highest <= self._records.get(kind, -1):
            return []
        self._records[kind] = highest
        return [positions[figures.index(highest)]]


def _where(column: Sequence[float]) -> list[int]:
    return [at for at, figure in enumerate(column) if figure] if any(column) else []
