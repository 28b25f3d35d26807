"""Where one GPU's memory went, and where it would go with the chosen fix."""

from collections.abc import Sequence
from functools import lru_cache

from gpumon.report.palette import FILL, ITEM_COLORS
from gpumon.report.totals import stacked
from gpumon.report.words import ITEM_LABELS, limits_text, rank_text
from gpumon.schema import Entry
from gpumon.tui import theme
from gpumon.tui.area_chart import GUTTER, gutter
from gpumon.tui.charts import Cell, row_of, write
from gpumon.tui.panel import Panel
from gpumon.tui.rows import Row, first_that_fits, gap, heading, joined, span

_ROUNDING_GIB = 0.05


class Ledger(Panel):
    NAME = "ledger"

    def heights(self, width: int) -> tuple[int, ...]:
        report, fix = self.state.report, self.state.fix
        held = [entry for entry in report.ledger if entry.gib > 0 and entry.item != "free"] if report else []
        if report is None or len(held) < (1 if report.capacity_gib else 2):  # one item alone would fill the bar
            return ()
        return (2, 3, 5) if fix and fix.ledger else (2, 3)

    def draw(self, width: int, height: int) -> list[Row]:
        report, fix = self.state.report, self.state.fix
        if report is None:
            return []
        ledgers = [("Ledger" if height == 2 else "as run" if height > 3 else "", report.ledger)]
        if height > 3 and fix:
            ledgers.append((f"fix {report.diagnosis.fixes.index(fix) + 1}", fix.ledger))
        scale = max(report.capacity_gib or 0, *(_total(entries) for _, entries in ledgers))
        rows = []
        if height > 2:
            assumed = any(entry.origin == "assumed" for _, entries in ledgers for entry in entries)
            rank = rank_text(report.tightest) if report.tightest else ""
            limits = limits_text(report) if report.capacity_gib else "its size is unknown"
            where = f"ran out on {rank}" if report.tightest and report.tightest.ran_out else f"tightest: {rank}"
            notes = ("the host" if report.on_cpu else "one GPU", limits, rank and where, assumed and "~ is assumed")
            rows.append(heading("Ledger", joined([span(note, theme.MUTED)] for note in notes if note), width))
        for name, entries in ledgers:
            bar, legend = _draw(entries, report.capacity_gib, scale, width - GUTTER, self.coloured)
            rows += [[*gutter(name), *bar], [*gutter(), *legend]]
        return rows


def _total(entries: Sequence[Entry]) -> float:
    return sum(entry.gib for entry in entries if entry.gib > 0)


@lru_cache(maxsize=8)
def _draw(entries: tuple[Entry, ...], capacity: float | None, scale: float, width: int, coloured: bool) -> list[Row]:
    entries = stacked(entries)
    shown = [entry for entry in entries if entry.gib > 0]
    over = _total(shown) - capacity if capacity else 0.0
    cells = _bar(shown, scale, width, coloured)
    if capacity:
        edge = round(capacity / scale * width)
        cells += [("·", theme.FAINT)] * (edge - len(cells))
        if over > _ROUNDING_GIB:
            edge = min(edge, len(cells) - 1)
            write(cells, edge, "╳" * (len(cells) - edge), theme.BAD + theme.BOLD)
    end = [span(f"╳ {over:.2f} over", theme.BAD + theme.BOLD)] if over > _ROUNDING_GIB else []
    listed = [entry for entry in entries if abs(entry.gib) >= 0.005]
    by_size = sorted(listed, key=lambda entry: -abs(entry.gib))
    legends = [joined([*(_key(entry, 2, coloured) for entry in listed), end], "   ")]
    for count in range(len(listed), 0, -1):  # the smallest give way first
        keys = [_key(entry, 1, coloured) for entry in listed if entry in by_size[:count]]
        legends.append(joined([*keys, [span("…", theme.MUTED)] if count < len(listed) else [], end], "  "))
    return [row_of(cells), first_that_fits(legends, width)]


def _bar(entries: list[Entry], scale: float, width: int, coloured: bool) -> list[Cell]:
    cells: list[Cell] = []
    filled = 0.0
    for entry in entries:
        filled += entry.gib
        start, label = len(cells), f" {ITEM_LABELS[entry.item]} "
        room = min(max(round(filled / scale * width) - start, 1), width - start)
        if entry.item == "free":
            cells += [("·", theme.FAINT)] * room
            continue
        fill, texture = theme.ink(ITEM_COLORS[entry.item], FILL), "█" if coloured else theme.TEXTURES[entry.item]
        cells += [(texture, fill)] * room
        if texture == "█" and len(label) <= room:
            write(cells, start, label, theme.engraved(fill))
        elif len(label) + 4 <= room:
            write(cells, start + 2, label, theme.TEXT)
    return cells


def _key(entry: Entry, decimals: int, coloured: bool) -> Row:
    glyph = "■" if coloured and entry.item != "free" else theme.TEXTURES[entry.item]
    figure = f"{'~' if entry.origin == 'assumed' else ''}{entry.gib:.{decimals if abs(entry.gib) >= 0.1 else 2}f}"
    return [
        span(glyph, theme.MUTED if entry.item == "free" else theme.ink(ITEM_COLORS[entry.item])),
        gap(1),
        span(f"{ITEM_LABELS[entry.item]} ", theme.MUTED),
        span(figure, theme.BAD if entry.gib < 0 else theme.TEXT),
    ]
