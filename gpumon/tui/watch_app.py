"""The screen of one run: launched, attached to or replayed."""

from collections.abc import Callable
from typing import ClassVar

from textual.binding import Binding, BindingType

from gpumon.monitor import Monitor
from gpumon.report.words import changes_text
from gpumon.run.log import LogEntry
from gpumon.tui import bindings, layout
from gpumon.tui.command import CopiedCommand
from gpumon.tui.dashboard import Dashboard
from gpumon.tui.diagnosis import DiagnosisPanel
from gpumon.tui.gpus import Gpus
from gpumon.tui.header import Header
from gpumon.tui.keys import Keys, watch_hints
from gpumon.tui.leaving import Leaving
from gpumon.tui.ledger import Ledger
from gpumon.tui.log import LogPanel
from gpumon.tui.notice import NoticeLine
from gpumon.tui.processes import Processes
from gpumon.tui.quit import Choice, QuitQuestion
from gpumon.tui.scene import Scene
from gpumon.tui.search import Search
from gpumon.tui.serving import Serving
from gpumon.tui.timeline import Timeline


class WatchApp(Dashboard[Leaving]):
    BINDINGS: ClassVar[list[BindingType]] = [*bindings.FIXES, *bindings.LOG]
    LAYOUT = layout.WATCH
    STEPPED = "log"

    def __init__(self, monitor: Monitor, title: str | None = None) -> None:
        scene = Scene(monitor, title)
        kinds = (Header, Gpus, Timeline, Serving, Ledger, DiagnosisPanel, LogPanel, Processes, NoticeLine)
        super().__init__(scene, [*(kind(scene) for kind in kinds), Keys(scene, lambda: watch_hints(scene))])
        self._ended = False

    def tick(self, drained: bool) -> None:
        scene, source = self.scene, self.scene.monitor.source
        if getattr(source, "hung_up", False):
            self.exit(Leaving.LEFT_RUNNING)
        ended = drained and source.finished
        scene.analyse(at_once=ended and not self._ended)
        self._ended = ended
        if ended and (scene.stopping or getattr(source, "closing", False) or (scene.launcher and self._went_well())):
            self.exit(Leaving.ENDED)

    def help_sections(self) -> dict[str, list[Binding]]:
        return {"Fixes": bindings.FIXES, "Log": bindings.LOG, **super().help_sections()}

    def action_fix(self, index: int) -> None:
        if self.scene.report and index < len(self.scene.report.diagnosis.fixes):
            self.scene.chosen_fix = index

    def action_copy(self) -> None:
        fix, warning = self.scene.fix, self.scene.early_warning
        text = (fix.command or changes_text(fix.changes)) if fix else changes_text(warning.changes if warning else ())
        if not text:
            self.scene.say("There is no fix to copy.")
            return
        self.copy_to_clipboard(text)
        self.push_screen(CopiedCommand(text, self.size.width))

    def action_relaunch(self) -> None:
        scene = self.scene
        if scene.launcher is None:
            scene.say("Only an engine that gpumon started can be relaunched.")
        elif scene.fix is None:
            scene.say("There is no fix to relaunch with.")
        elif scene.attempt is not scene.attempts[-1]:
            scene.say("This is an earlier launch. Esc goes back to the latest.")
        elif not scene.can_relaunch:
            scene.say("The engine has to end first." if scene.engine_alive else "gpumon cannot apply this fix for you.")
        else:
            scene.launcher.relaunch(scene.fix)
            scene.say("Relaunching, once the GPU is released.")
            scene.point_at(None)
            scene.axis.span = scene.expanded = None
            self.wake()

    def action_search(self) -> None:
        self.push_screen(Search(), self._search_for)

    def action_match(self, step: int) -> None:
        if text := self.scene.search.casefold():
            self._go_to(lambda entry: text in entry.line.text.casefold(), step, f"No line has {self.scene.search!r}.")
        else:
            self._go_to(lambda entry: entry.kind is not None, step, "No line was decoded.")

    def action_evidence(self) -> None:
        evidence = self.scene.report.diagnosis.evidence if self.scene.report else ()
        self._go_to(lambda entry: entry.line.number in evidence, 1, "There is no evidence to show.")

    async def action_quit(self) -> None:
        if not self.scene.engine_alive:
            self._leave()
        elif not isinstance(self.screen, QuitQuestion):
            self.push_screen(QuitQuestion(), self._answered)

    def action_interrupt(self) -> None:
        scene = self.scene
        if scene.launcher is None or not scene.engine_alive:
            self._leave()
            return
        scene.launcher.stop()
        scene.say("Stopping the engine harder." if scene.stopping else "Stopping the engine. Ctrl-C again to insist.")
        scene.stopping = True
        if isinstance(self.screen, QuitQuestion):
            self.screen.dismiss()

    def _answered(self, choice: Choice | None) -> None:
        if choice == "stop":
            self.action_interrupt()
            self.paint()
        elif choice == "leave":
            self._leave()

    def _leave(self) -> None:
        self.exit(Leaving.ENDED if self.scene.monitor.source.finished else Leaving.LEFT_RUNNING)

    def _went_well(self) -> bool:
        if not self.scene.attempts:
            return False
        report = self.scene.attempts[-1].analysis.report
        return report.outcome == "stopped" or (report.outcome != "failed" and not report.exit_status)

    def _search_for(self, text: str | None) -> None:
        if text is not None:
            self.scene.search = text
            if text:
                self.action_match(1)
            self.paint()

    def _go_to(self, wanted: Callable[[LogEntry], bool], step: int, otherwise: str) -> None:
        if (index := self.scene.log_cursor.find(wanted, step)) is None:
            self.scene.say(otherwise)
            return
        self.scene.point_at_line(index)
        if self.scene.expanded or not self.panels["log"].place:
            self.scene.expanded = "log"
