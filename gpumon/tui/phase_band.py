"""The phases of every launch, laid along the axis."""

from typing import NamedTuple

from gpumon.report.palette import PHASE_COLORS
from gpumon.report.time_scale import Window
from gpumon.report.words import PHASE_LABELS
from gpumon.schema import PhaseName
from gpumon.tui import theme
from gpumon.tui.charts import BLANK, row_of, write
from gpumon.tui.rows import Row, joined, span
from gpumon.tui.state import ScreenState
from gpumon.units import duration_text


class Band(NamedTuple):
    name: PhaseName
    start: float
    end: float
    columns: range


def bands_in(state: ScreenState, window: Window) -> list[Band]:
    bands = []
    for _, launch, analysis in state.attempts:
        for phase in analysis.report.phases:
            if phase.start_s is not None:
                end = next(t for t in (phase.end_s, launch.ended_at, state.axis.last) if t is not None)
                columns = range(max(window.column(phase.start_s), 0), min(window.column(end) + 1, window.columns))
                bands += [Band(phase.name, phase.start_s, end, columns)] if columns else []
    # Neighbours share a column. The later one has it, so that the phase that failed always shows.
    stops = [band.columns.start for band in bands[1:]] + [window.columns]
    return [
        band._replace(columns=range(band.columns.start, min(band.columns.stop, stop)))
        for band, stop in zip(bands, stops, strict=False)
    ]


def band_row(bands: list[Band], columns: int, coloured: bool) -> Row:
    cells = [BLANK] * columns
    for band in bands:
        name, room = PHASE_LABELS[band.name], len(band.columns)
        timed = f"{name} {duration_text(band.end - band.start)}"
        cut = f"{name[: room - 2]}…" if room > 4 else ""
        label = next((text for text in (timed, name, name.partition(" ")[0]) if len(text) < room), cut)
        if coloured:
            text = name if len(name) == room else f" {label}"
            write(cells, band.columns.start, text.ljust(room)[:room], theme.tag(PHASE_COLORS[band.name]))
        else:
            write(cells, band.columns.start, f"└{label}".ljust(room, "─")[:room], theme.TEXT)
    return row_of(cells)


def sequence_row(state: ScreenState) -> Row:
    """For a log without timestamps, where only the order of the phases is known."""
    names = [phase.name for phase in state.report.phases] if state.report else []
    return joined(([span(PHASE_LABELS[name], theme.ink(PHASE_COLORS[name]))] for name in names), " › ")
