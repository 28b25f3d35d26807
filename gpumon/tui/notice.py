"""One row for whatever stands between the user and the truth."""

from gpumon.tui import theme
from gpumon.tui.panel import Panel
from gpumon.tui.rows import Row, span, spread
from gpumon.tui.state import ScreenState
from gpumon.units import duration_text


def notices(state: ScreenState) -> list[str]:
    """The most pressing first."""
    machine = state.run.hardware.machine
    texts = list(state.faults.values())
    if (age := state.sample_age) is not None:
        texts.append(f"The driver is not answering: the GPU figures are {duration_text(round(age))} old.")
    texts += [notice.text for notice in reversed(state.run.notices)]
    texts += state.run.hardware.gpu_problems
    return list(dict.fromkeys([*texts, machine.problem] if machine.problem else texts))


class NoticeLine(Panel):
    NAME = "notice"

    def heights(self, width: int) -> tuple[int, ...]:
        return (1,) if notices(self.state) else ()

    def draw(self, width: int, height: int) -> list[Row]:
        first, *others = notices(self.state) or [""]
        more = f"? for {len(others)} more" if others else "?" if len(first) + 2 > width else ""
        right = [span(more, theme.MUTED)] if more else []
        return [spread([span("! ", theme.WARNING + theme.BOLD), span(first, theme.WARNING)], right, width)]
