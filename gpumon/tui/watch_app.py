"""The screen of one run: launched, attached to or replayed."""

from collections.abc import Callable, Sequence
from enum import Enum, auto
from typing import ClassVar

from msgspec.structs import replace
from textual.binding import Binding, BindingType

from gpumon.errors import InputError
from gpumon.monitor import Monitor
from gpumon.report.document import Patch
from gpumon.report.words import changes_text, commands_of, fix_text, sentence
from gpumon.run.log import LogEntry
from gpumon.schema import Fix
from gpumon.tui import bindings, layout, theme
from gpumon.tui.dashboard import Dashboard
from gpumon.tui.diagnosis import DiagnosisPanel
from gpumon.tui.dialogs import Copied, QuitChoice, QuitQuestion, RelaunchQuestion, Search, WriteQuestion
from gpumon.tui.gpus import Gpus
from gpumon.tui.header import Header
from gpumon.tui.keys import Keys, watch_hints
from gpumon.tui.ledger import Ledger
from gpumon.tui.log import LogPanel
from gpumon.tui.notice import NoticeLine
from gpumon.tui.processes import Processes
from gpumon.tui.rows import continued_lines, span
from gpumon.tui.serving import Serving
from gpumon.tui.state import ScreenState
from gpumon.tui.timeline import Timeline


class Leaving(Enum):
    ENDED = auto()
    LEFT_RUNNING = auto()


class WatchApp(Dashboard[Leaving]):
    BINDINGS: ClassVar[list[BindingType]] = [*bindings.FIXES, *bindings.LOG]
    LAYOUT = layout.WATCH
    STEPPED = "log"

    def __init__(self, monitor: Monitor, title: str | None = None) -> None:
        state = ScreenState(monitor, title)
        kinds = (Header, Gpus, Timeline, Serving, Ledger, DiagnosisPanel, LogPanel, Processes, NoticeLine)
        super().__init__(state, [*(kind(state) for kind in kinds), Keys(state, lambda: watch_hints(state))])
        self._ended = False

    def tick(self, drained: bool) -> None:
        state, source = self.state, self.state.monitor.source
        if getattr(source, "hung_up", False):
            self.exit(Leaving.LEFT_RUNNING)
        ended = drained and source.finished
        state.analyse(at_once=ended and not self._ended)
        self._ended = ended
        if ended and (state.stopping or getattr(source, "closing", False) or (state.launcher and self._went_well())):
            self.exit(Leaving.ENDED)

    def help_sections(self) -> dict[str, list[Binding]]:
        return {"Fixes": bindings.FIXES, "Log": bindings.LOG, **super().help_sections()}

    def action_fix(self, index: int) -> None:
        if self.state.report and index < len(self.state.report.diagnosis.fixes):
            self.state.chosen_fix = index

    def action_copy(self) -> None:
        fix, warning = self.state.offer, self.state.early_warning
        if fix is None:
            steps = [("", changes_text(warning.changes))] if warning and warning.changes else []
        elif fix is self.state.fitted and fix.command:
            steps = [("", fix.command)]
        else:
            steps = commands_of(fix) + ([("", fix.patch)] if fix.patch else []) or [("", fix_text(fix))]
        if steps:
            self._copy(steps, fix.patch if fix else None)
        else:
            self.state.say("There is no fix to copy.")

    def action_write(self) -> None:
        fix = self.state.offer
        if fix and fix.patch and self.state.can_write:
            self.push_screen(WriteQuestion(fix.patch), lambda agreed: self._write(fix) if agreed else None)
        else:
            self.state.say("There is no patch to write: it takes a fix, and a file that holds the flags.")

    def action_relaunch(self) -> None:
        state = self.state
        if state.launcher is None:
            state.say("Only an engine that gpumon started can be relaunched.")
        elif state.fix is None:
            state.say("There is no fix to relaunch with.")
        elif state.attempt is not state.attempts[-1]:
            state.say("This is an earlier launch. Esc goes back to the latest.")
        elif not state.can_relaunch:
            state.say("gpumon cannot apply this fix for you. c copies it.")
        elif state.engine_alive and state.run.launches[-1].exit is None:
            load, fix = state.run.load, state.fix
            question = RelaunchQuestion(fix, int((load.running.last or 0) + (load.waiting.last or 0)))
            self.push_screen(question, lambda agreed: self._relaunch(fix) if agreed else None)
        else:
            self._relaunch(state.fix)

    def action_search(self) -> None:
        self.push_screen(Search(), self._search_for)

    def action_match(self, step: int) -> None:
        if text := self.state.search.casefold():
            self._go_to(lambda entry: text in entry.line.text.casefold(), step, f"No line has {self.state.search!r}.")
        else:
            self._go_to(lambda entry: entry.kind is not None, step, "No line was decoded.")

    def action_decoded_only(self) -> None:
        self.state.log_filter = replace(self.state.log_filter, decoded_only=not self.state.log_filter.decoded_only)

    def action_polls(self) -> None:
        self.state.log_filter = replace(self.state.log_filter, polls=not self.state.log_filter.polls)
        self.state.say(f"Requests for /metrics are {'shown' if self.state.log_filter.polls else 'hidden'}.")

    def action_evidence(self) -> None:
        evidence = self.state.report.diagnosis.evidence if self.state.report else ()
        self._go_to(lambda entry: entry.line.number in evidence, 1, "There is no evidence to show.")

    async def action_quit(self) -> None:
        if not self.state.engine_alive:
            self._leave()
        elif not isinstance(self.screen, QuitQuestion):
            self.push_screen(QuitQuestion(), self._answered)

    def action_interrupt(self) -> None:
        state = self.state
        if state.launcher is None or not state.engine_alive:
            self._leave()
            return
        state.launcher.stop()
        state.say("Stopping the engine harder." if state.stopping else "Stopping the engine. Ctrl-C again to insist.")
        state.stopping = True
        if isinstance(self.screen, QuitQuestion):
            self.screen.dismiss()

    def _copy(self, steps: Sequence[tuple[str, str]], patch: str | None) -> None:
        """One command at a time: pasted together, two engines would start in one shell."""
        (caption, text), *later = steps
        self.copy_to_clipboard(text)
        if text == patch:
            rows = [[span(line, theme.TONES[tone])] for line, tone in Patch(text).lines]
        else:
            rows = [[span(line, theme.GOOD)] for line in continued_lines(text, self.size.width - 2)]
        shown = Copied(caption, rows, more=bool(later))
        self.push_screen(shown, lambda go_on: self._copy(later, patch) if go_on and later else None)

    def _write(self, fix: Fix) -> None:
        state = self.state
        try:
            state.say(sentence(state.monitor.file.write(fix)) if state.monitor.file else "")
        except InputError as error:
            state.say(sentence(str(error)))
        state.analyse(at_once=True)
        self.paint()

    def _relaunch(self, fix: Fix) -> None:
        state = self.state
        if state.launcher is None or not state.launcher.can_relaunch(fix):  # much may happen while a question is open
            return
        state.say(f"Relaunching, once {'the engine has stopped' if state.engine_alive else 'the GPU is released'}.")
        state.launcher.relaunch(fix)
        state.stopping = False
        state.point_at(None)
        state.axis.span = state.expanded = None
        self.wake()

    def _answered(self, choice: QuitChoice | None) -> None:
        if choice == "stop":
            self.action_interrupt()
            self.paint()
        elif choice == "leave":
            self._leave()

    def _leave(self) -> None:
        self.exit(Leaving.ENDED if self.state.monitor.source.finished else Leaving.LEFT_RUNNING)

    def _went_well(self) -> bool:
        if not self.state.attempts:
            return False
        report = self.state.attempts[-1].analysis.report
        return report.outcome == "stopped" or (report.outcome != "failed" and not report.exit_status)

    def _search_for(self, text: str | None) -> None:
        if text is not None:
            self.state.search = text
            if text:
                self.action_match(1)
            self.paint()

    def _go_to(self, wanted: Callable[[LogEntry], bool], step: int, otherwise: str) -> None:
        if (index := self.state.log_cursor.find(wanted, step)) is None:
            self.state.say(otherwise)
            return
        self.state.point_at_line(index)
        if self.state.expanded or not self.panels["log"].place:
            self.state.expanded = "log"
