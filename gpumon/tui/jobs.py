"""The overview's processes: each engine with its load and its workers, and whatever else holds GPU memory."""

import re
from collections.abc import Callable, Iterable, Sequence
from itertools import accumulate

from msgspec import Struct
from rich.style import Style
from textual import events

from gpumon.report.overview import NO_ENGINE, age_text, flag_text, gpus_text, load_parts
from gpumon.report.words import count_text, engine_title
from gpumon.run.census import Census, Job, Program
from gpumon.tui import theme
from gpumon.tui.panel import Panel
from gpumon.tui.rows import Row, fit, gap, heading, joined, key_hint, span, width_of, wrap
from gpumon.tui.state import ScreenState
from gpumon.units import GIB, size_text

_HEAD = 2  # rows
_WIDE = 120
_ROOM_FOR_COMMAND, _ROOM_FOR_NOTES = 24, 64
_LONGEST_NAME = 20  # of a user or a container
_CROWDED_CACHE = 0.9


class Jobs(Panel):
    NAME = "processes"

    def __init__(self, state: ScreenState, census: Callable[[], Census | None]) -> None:
        super().__init__(state)
        self._census = census
        self._chosen_pid: int | None = None
        self._top = 0
        self._shown: list[Job] = []  # the job of each row in view

    @property
    def chosen(self) -> Job | None:
        """At first, the first engine."""
        jobs = self._jobs()
        return min(
            jobs, key=lambda job: (job.top.pid != self._chosen_pid, job.orphaned or not job.engine), default=None
        )

    def heights(self, width: int) -> tuple[int, ...]:
        jobs = self._jobs()
        folded = _HEAD + sum(1 + bool(job.engine and not job.orphaned) + job.flagged for job in jobs)
        whole = folded + sum(len(job.workers) for job in jobs)
        return min(folded, 4), min(folded, 7), min(folded, 12), folded, whole

    def step(self, rows: int) -> None:
        if (jobs := self._jobs()) and (chosen := self.chosen):
            at = next((at for at, job in enumerate(jobs) if job.top.pid == chosen.top.pid), 0)
            self._choose(jobs[min(max(at + rows, 0), len(jobs) - 1)])

    def on_click(self, event: events.Click) -> None:
        if 0 <= event.y - _HEAD < len(self._shown):
            self._choose(self._shown[event.y - _HEAD])

    def draw(self, width: int, height: int) -> list[Row]:
        jobs, chosen, room = self._jobs(), self.chosen, height - _HEAD
        if not jobs or chosen is None:
            self._shown = []
            text = "Looking…" if self._census() is None else f"None is on a GPU, and no engine is running. {NO_ENGINE}"
            return [heading("Processes", [], width), [span(text, theme.MUTED)]]
        table = _Table.fitting(jobs, width, whole_commands=self.expanded)
        folded = not self.expanded and height < self.heights(width)[-1]
        blocks = [table.job(job, chosen=job.top.pid == chosen.top.pid, folded=folded) for job in jobs]
        rows = [(job, row) for job, block in zip(jobs, blocks, strict=True) for row in block]
        at = next((at for at, job in enumerate(jobs) if job.top.pid == chosen.top.pid), 0)
        start, end = [0, *accumulate(map(len, blocks))][at : at + 2]
        self._top = max(min(max(self._top, end - room), start, len(rows) - room), 0)
        view = rows[self._top : self._top + room]
        self._shown = [job for job, _ in view]
        hidden = len(jobs) - len({job.top.pid for job in self._shown})
        workers = sum(len(job.workers) for job in jobs) if folded else 0
        more = key_hint("↑↓", f"{hidden} more") if hidden else key_hint("p", count_text(workers, "worker"))
        title = heading("Processes", _totals(jobs), width, more if hidden or workers else [])
        return [title, table.header(), *(row for _, row in view)]

    def _jobs(self) -> Sequence[Job]:
        return census.jobs if (census := self._census()) else ()

    def _choose(self, job: Job) -> None:
        self._chosen_pid = job.top.pid
        if job.gpus:
            self.state.chosen_gpu = job.gpus[0]


def _totals(jobs: Sequence[Job]) -> Row:
    engines = sum(bool(job.engine) and not job.orphaned for job in jobs)
    parts = [[span(count_text(engines, "engine"), theme.MUTED)]] if engines else []
    left = sum(job.size or 0 for job in jobs if job.orphaned)
    idle = sum(job.size or 0 for job in jobs if job.long_idle and not job.orphaned)
    wasted = {"left behind": left, "idle": idle}
    return joined(
        [*parts, *([span(f"{size_text(size)} {how}", theme.WARNING)] for how, size in wasted.items() if size)]
    )


class _Table(Struct, frozen=True):
    width: int
    columns: dict[str, int]  # the width of each that is shown, by its heading
    whole_commands: bool

    @classmethod
    def fitting(cls, jobs: Sequence[Job], width: int, *, whole_commands: bool) -> "_Table":
        cells = [_cells(job.top, job.programs) for job in jobs]
        cells += [_cells(worker, [worker]) for job in jobs for worker in job.workers]
        longest = _LONGEST_NAME if width >= _WIDE else _LONGEST_NAME // 2
        widths = {name: min(max(len(row[name]) for row in cells), longest) for name in cells[0]}
        columns = {name: max(size, len(name)) for name, size in widths.items() if size or name in ("CPU", "GPU", "GiB")}
        for name in ("RAM", "CPU", "container", "age", "user"):
            crowded = width - 2 - sum(size + 2 for size in columns.values()) < _ROOM_FOR_COMMAND
            if crowded or (name in ("RAM", "CPU") and width < _WIDE):
                columns.pop(name, None)
        return cls(width, columns, whole_commands)

    def header(self) -> Row:
        return [
            gap(2),
            *self._figures({name: name for name in self.columns}, theme.MUTED),
            span("command", theme.MUTED),
        ]

    def job(self, job: Job, *, chosen: bool, folded: bool) -> list[Row]:
        serves = job.engine and not job.orphaned
        title = [span(job.top.summary)]
        if serves and job.engine:
            title = [span(f"{engine_title(job.engine)} ", theme.KEY), span(job.model or job.top.summary, theme.STRONG)]
            if job.model and (self.width >= _WIDE or self.whole_commands):
                title += [gap(2), span(_flags(job.top.summary, job.model), theme.MUTED)]
        figures = self._figures(_cells(job.top, job.programs), theme.STRONG if chosen else theme.TEXT)
        lead = [span("▸ " if chosen else "  ", theme.KEY), *figures]
        if self.whole_commands and not serves:
            title = [span(job.top.command)]
        rows = wrap(title, self.width, lead) if self.whole_commands else [[*lead, *title]]
        if serves:
            rows.append(self._under(lead, _load(job)))
        if job.flagged:
            rows.append(
                self._under(lead, [span("! ", theme.WARNING + theme.BOLD), span(flag_text(job), theme.WARNING)])
            )
        for worker in () if folded else job.workers:
            cells = _cells(worker, [worker])
            shared = {name: "" for name in ("user", "container") if getattr(worker, name) == getattr(job.top, name)}
            branch = span("└ " if worker is job.workers[-1] else "├ ", theme.FAINT)
            rows.append(
                [gap(2), *self._figures(cells | shared, theme.MUTED), branch, span(worker.summary, theme.MUTED)]
            )
        return rows

    def _figures(self, cells: dict[str, str], style: Style) -> Row:
        row: Row = []
        for name, size in self.columns.items():
            text = cells[name] if name in ("GPU", "user", "container") else cells[name].rjust(size)
            row += [*fit([span(text, style)], size), gap(2)]
        return row

    def _under(self, lead: Row, note: Row) -> Row:
        """Beneath the command or, on a narrow screen, the GPUs."""
        roomy = self.width - width_of(lead) >= _ROOM_FOR_NOTES
        return [gap(width_of(lead) if roomy else self.columns["PID"] + 4), *note]


def _cells(top: Program, programs: Sequence[Program]) -> dict[str, str]:
    def total(figures: Iterable[float | None], unit: float, form: str) -> str:
        known = [figure for figure in figures if figure is not None]
        return format(sum(known) / unit, form) if known else ""

    gpus = sorted({gpu for program in programs for gpu in program.held})
    return {
        "PID": str(top.pid),
        "GPU": gpus_text(gpus) or "–",
        "GiB": total((program.size for program in programs), GIB, ".1f") or ("?" if gpus else "–"),
        "CPU": total((program.cpu for program in programs), 1, ".0%").rjust(4),
        "RAM": total((program.resident for program in programs), GIB, ".1f"),
        "user": top.user or "",
        "age": age_text(top.age),
        "container": top.container or "",
    }


def _flags(summary: str, model: str) -> str:
    """An engine's command from its first flag on, without the model."""
    flags = "".join(summary.partition(" -")[1:])
    return re.sub(rf" --model\S*?[ =]{re.escape(model)}(?!\S)", "", flags).strip()


def _load(job: Job) -> Row:
    load = job.load
    crowded = load is not None and bool(load.waiting) and (load.kv_usage or 0) >= _CROWDED_CACHE
    parts = [[span(f"port {job.port}", theme.MUTED)]] if job.port else []
    parts += [[span(text, theme.WARNING if crowded else theme.TEXT)] for text in load_parts(load)]
    if load is None:
        parts.append([span("no metrics" if job.gpus else "holds no GPU memory", theme.MUTED)])
    return joined(parts)
