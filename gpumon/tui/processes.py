"""Who holds the memory. A process that has ended keeps its row and its peak."""

from rich.style import Style

from gpumon.run.hardware import ProcessRow
from gpumon.tui import theme
from gpumon.tui.panel import ScrollingPanel
from gpumon.tui.rows import Row, fit, heading, key_hint, span
from gpumon.units import GIB, MIB

_WORTH_A_ROW = 64 * MIB  # of unclaimed memory
_ROLES = {"engine": ("engine", theme.ACCENT), "other": ("other", theme.TEXT), "unknown": ("unsure", theme.WARNING)}
_WIDEST = 110


class Processes(ScrollingPanel):
    NAME = "processes"

    def heights(self, width: int) -> tuple[int, ...]:
        hardware = self.scene.run.hardware
        if not (hardware.processes or hardware.gpus or self.expanded):
            return ()
        wanted = 2 + max(len(self._lines()), 1)
        return (min(wanted, 5), min(wanted, 12), wanted)

    def draw(self, width: int, height: int) -> list[Row]:
        lines = self._lines()
        note = "GiB · WSL does not give a process's GPU memory" if self.scene.run.hardware.machine.wsl else "GiB"
        hidden = len(lines) - (height - 2)
        more = key_hint("↑↓" if self.expanded else "p", f"{hidden} more") if hidden > 0 else []
        rows = [heading("Processes", [span(note, theme.MUTED)], width, more)]
        if not lines:
            return [*rows, [span("None seen.", theme.MUTED)]]
        width = min(width, _WIDEST)
        rows.append(_row(width, "GPU", "PID", ("role", theme.MUTED), "name", ("now", "peak", "host"), theme.MUTED))
        shown = self.in_view(lines, height - 2)
        return rows + [
            self._unclaimed(line, width) if isinstance(line, int) else _process(line, width) for line in shown
        ]

    def _lines(self) -> list[ProcessRow | int]:
        """Processes by GPU, the one in focus first. A GPU's index stands for its unclaimed memory."""
        hardware, focus = self.scene.run.hardware, self.scene.gpu
        by_gpu: dict[int | None, list[ProcessRow | int]] = {focus.index: []} if focus and self.scene.report else {}
        by_gpu |= {gpu.index: [] for gpu in hardware.gpus}
        for row in sorted(hardware.processes.values(), key=lambda row: (row.ended is not None, -(row.peak or 0))):
            by_gpu.setdefault(row.process.gpu, []).append(row)
        for gpu in hardware.gpus:
            if not gpu.problem and hardware.unclaimed(gpu.index) >= _WORTH_A_ROW:
                by_gpu[gpu.index].append(gpu.index)
        return [line for lines in by_gpu.values() for line in lines]

    def _unclaimed(self, gpu: int, width: int) -> Row:
        size = _gib(self.scene.run.hardware.unclaimed(gpu))
        return _row(width, str(gpu), "", ("", theme.MUTED), "unclaimed", (size, "", ""), theme.MUTED)


def _process(row: ProcessRow, width: int) -> Row:
    process, ended = row.process, row.ended is not None
    role, role_style = _ROLES[process.role]
    sizes = ("ended" if ended else _gib(process.used), _gib(row.peak), "" if ended else _gib(process.resident))
    gpu, style = "–" if process.gpu is None else str(process.gpu), theme.MUTED if ended else theme.TEXT
    return _row(width, gpu, str(process.pid), (role, style if ended else role_style), process.name, sizes, style)


def _row(
    width: int, gpu: str, pid: str, role: tuple[str, Style], name: str, sizes: tuple[str, ...], style: Style
) -> Row:
    figures = "".join(size.rjust(7) for size in (sizes if width > 70 else sizes[:2]))
    return [
        span(f"{gpu:>3} {pid:>7}  ", theme.MUTED),
        span(role[0].ljust(8), role[1]),
        *fit([span(name, style)], width - 21 - len(figures)),
        span(figures, style),
    ]


def _gib(size: float | None) -> str:
    return "–" if size is None else f"{size / GIB:.2f}"
