"""A launch as one picture: its timeline, phases, ledger and diagnosis."""

from gpumon.diagnose.analysis import Analysis
from gpumon.report import outline, palette, words
from gpumon.report.svg.canvas import LEFT, RIGHT, SMALL, Canvas, Font
from gpumon.report.svg.page import draw_blocks
from gpumon.report.svg.timeline import draw_timeline
from gpumon.report.totals import has_proportions, overflow_gib, stacked
from gpumon.run.run import Run
from gpumon.schema import Report

_BAR_HEIGHT = 32
_LEGEND_COLUMNS = 7


def render_run(run: Run, analysis: Analysis) -> str:
    report, canvas = analysis.report, Canvas()
    draw_blocks(canvas, outline.opening(report, run))
    if not draw_timeline(canvas, run, analysis):
        draw_blocks(canvas, [outline.phases(report)])
    remarks = outline.ledger_remarks(report)
    if report.ledger or remarks:
        with canvas.panel(words.memory_title(report), words.limits_text(report)):
            if has_proportions(report):
                _draw_bar(canvas, report)
            if report.ledger:
                _draw_legend(canvas, report)
                canvas.y += 8 if remarks else 0
            draw_blocks(canvas, remarks)
    draw_blocks(canvas, outline.answer(report, run))
    return canvas.svg(f"{words.status_text(report)}: {report.diagnosis.summary}")


def _draw_bar(canvas: Canvas, report: Report) -> None:
    entries = [entry for entry in stacked(report.ledger) if entry.gib > 0]
    scale = (RIGHT - LEFT) / (max(sum(entry.gib for entry in entries), report.capacity_gib or 0) or 1)
    top, x = canvas.y + 6, float(LEFT)
    canvas.box(LEFT, top, RIGHT - LEFT, _BAR_HEIGHT, palette.BACKGROUND, rx=4)
    for entry in entries:
        width, label = entry.gib * scale, words.ITEM_LABELS[entry.item]
        font = Font(12.5, palette.TEXT if entry.item == "free" else palette.BACKGROUND, bold=True)
        canvas.box(
            x, top, max(width - 2, 1), _BAR_HEIGHT, palette.ITEM_COLORS[entry.item], rx=4, fill_opacity=palette.FILL
        )
        if font.width(label) + 12 < width:
            canvas.text(x + width / 2, top + _BAR_HEIGHT / 2, label, font, text_anchor="middle")
        x += width
    if excess := overflow_gib(report):
        x = RIGHT - excess * scale
        frame = (x, top - 3, RIGHT - x + 1, _BAR_HEIGHT + 6)
        canvas.box(*frame, palette.BAD, fill_opacity=0.35, stroke=palette.BAD, stroke_width=1.5, rx=4)
        canvas.text(RIGHT, top - 15, "over capacity", Font(12, palette.BAD), text_anchor="end")
    canvas.y = top + _BAR_HEIGHT + 14


def _draw_legend(canvas: Canvas, report: Report) -> None:
    for index, entry in enumerate(stacked(report.ledger)):
        row, column = divmod(index, _LEGEND_COLUMNS)
        x, y = LEFT + column * (RIGHT - LEFT) / _LEGEND_COLUMNS, canvas.y + row * 66
        canvas.box(x, y + 5, 10, 10, palette.ITEM_COLORS[entry.item], rx=2.5)
        canvas.text(x + 16, y + 10, words.ITEM_LABELS[entry.item], Font(13))
        canvas.text(x + 16, y + 30, words.gib_text(entry.gib), Font(16, bold=True))
        canvas.text(x + 16, y + 49, words.origin_text(entry), SMALL)
    canvas.y += (len(report.ledger) - 1) // _LEGEND_COLUMNS * 66 + 58
