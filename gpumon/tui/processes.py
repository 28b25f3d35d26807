"""Who holds the memory. A process that has ended keeps its row and its peak."""

from msgspec import Struct
from rich.segment import Segment
from rich.style import Style

from gpumon.run.hardware import ProcessRow
from gpumon.run.ray import is_trainer_title
from gpumon.tui import theme
from gpumon.tui.panel import ScrollingPanel
from gpumon.tui.rows import Row, fit, heading, key_hint, span, spread
from gpumon.units import GIB, MIB

_WORTH_A_ROW = 64 * MIB  # of unclaimed memory
_ROLES = {"engine": ("engine", theme.ACCENT), "other": ("other", theme.TEXT), "unknown": ("unsure", theme.WARNING)}
_WIDEST = 90


class Processes(ScrollingPanel):
    NAME = "processes"

    def heights(self, width: int) -> tuple[int, ...]:
        hardware = self.state.run.hardware
        if not (hardware.processes or hardware.gpus or self.expanded):
            return ()
        wanted = 2 + max(len(self._lines()), 1)
        return tuple(min(wanted, most) for most in (5, 10, 14, 18, 26, 34))

    def draw(self, width: int, height: int) -> list[Row]:
        hardware, lines = self.state.run.hardware, self._lines()
        note = "GiB · WSL gives no sizes" if hardware.machine.wsl else "GiB"
        hidden = len(lines) - (height - 2)
        more = key_hint("↑↓" if self.expanded else "p", f"{hidden} more") if hidden > 0 else []
        rows = [heading("Processes", [span(note, theme.MUTED)], width, more)]
        if not lines:
            return [*rows, [span("None seen.", theme.MUTED)]]
        table = _Table(min(width, _WIDEST), on_gpus=bool(hardware.gpus))
        return [
            *rows,
            table.row("GPU", "PID", span("role", theme.MUTED), "name", ("now", "peak", "host"), theme.MUTED),
            *(
                table.unclaimed(line, hardware.unclaimed(line)) if isinstance(line, int) else table.process(line)
                for line in self.in_view(lines, height - 2)
            ),
        ]

    def _lines(self) -> list[ProcessRow | int]:
        """Processes by GPU, the one in focus first. A GPU's index stands for its unclaimed memory."""
        hardware, focus = self.state.run.hardware, self.state.gpu
        by_gpu: dict[int | None, list[ProcessRow | int]] = {focus.index: []} if focus and self.state.report else {}
        by_gpu |= {gpu.index: [] for gpu in hardware.gpus}
        for row in sorted(hardware.processes.values(), key=lambda row: (row.ended is not None, -(row.peak or 0))):
            by_gpu.setdefault(row.process.gpu, []).append(row)
        for gpu in hardware.gpus:
            if not gpu.problem and hardware.unclaimed(gpu.index) >= _WORTH_A_ROW:
                by_gpu[gpu.index].append(gpu.index)
        return [line for lines in by_gpu.values() for line in lines]


class _Table(Struct, frozen=True):
    width: int
    on_gpus: bool

    def process(self, row: ProcessRow) -> Row:
        process, ended = row.process, row.ended is not None
        role, role_style = _ROLES[process.role]
        role = "trainer" if process.role == "engine" and is_trainer_title(process.name) else role
        sizes = ("ended" if ended else _gib(process.used), _gib(row.peak), _gib(process.resident))
        gpu, style = "–" if process.gpu is None else str(process.gpu), theme.MUTED if ended else theme.TEXT
        return self.row(gpu, str(process.pid), span(role, style if ended else role_style), process.name, sizes, style)

    def unclaimed(self, gpu: int, size: float) -> Row:
        return self.row(str(gpu), "", span(""), "unclaimed", (_gib(size), "", ""), theme.MUTED)

    def row(self, gpu: str, pid: str, role: Segment, name: str, sizes: tuple[str, ...], style: Style) -> Row:
        """`sizes` are on the GPU now, at its peak, and on the host."""
        shown = sizes if self.width > 70 else sizes[:2]
        place = f"{gpu:>3} {pid:>7}  "
        if not self.on_gpus:
            shown, place = (sizes[0] if sizes[0] == "ended" else "", sizes[2]), f"{pid:>7}  "
        figures = [span("".join(size.rjust(7) for size in shown), style)]
        return spread([span(place, theme.MUTED), *fit([role], 8), span(name, style)], figures, self.width)


def _gib(size: float | None) -> str:
    return "–" if size is None else f"{size / GIB:.2f}"
