"""The loop of `fit`. It is a sink, so it turns with the monitor, on the screen or off it."""

import copy
import sys
from collections.abc import Collection, Sequence
from contextlib import suppress

from msgspec import Struct
from msgspec.structs import replace

from gpumon.command.command import Command
from gpumon.command.edits import net_changes
from gpumon.diagnose.retry import next_fix, unmet_load
from gpumon.engines.registry import parse_command
from gpumon.errors import InputError
from gpumon.monitor import Monitor
from gpumon.records import Notice, Record, Started
from gpumon.report.words import changes_text, count_text
from gpumon.run.launch import Launch
from gpumon.run.run import Run
from gpumon.schema import Fix
from gpumon.sources.console import write_text
from gpumon.sources.engine.wrapper import Wrapper
from gpumon.sources.printable import bug_text, printable

_HANG = 30.0  # an engine that has announced its failure sometimes never exits


class Rules(Struct, frozen=True):
    keep: Collection[str]
    allow: Collection[str]
    max_tries: int
    stop_when_ready: bool
    write: bool


class Fitting:
    def __init__(self, monitor: Monitor, wrapper: Wrapper, rules: Rules) -> None:
        self._monitor, self._run, self._wrapper, self._rules = monitor, monitor.run, wrapper, rules
        self._applied: list[Fix] = []
        self._tried = {wrapper.engine_command.argv}
        self._started_at = 0.0
        self._decided_at: int | None = None  # the launch that served, or after which it gave up
        self._owes_patch = False  # it follows the notices, which take a turn of the monitor
        self.verdict: list[str] = []
        self.status: int | None = None  # None leaves the exit status to the engine

    def __call__(self, records: Sequence[Record]) -> None:
        self._started_at = next((each.t for each in records if isinstance(each, Started)), self._started_at)
        wrapper, over = self._wrapper, self._failed_behind_the_command()
        launch = over or self._run.launches[-1]
        if self._decided_at is not None:
            if wrapper.launches > self._decided_at:  # the user has taken over, with the screen's relaunch key
                self.status, self.verdict, self._monitor.fitted = None, [], None
            elif self._owes_patch and not any(isinstance(each, Notice) for each in records):
                self._owes_patch = False
                for line in (self._patch_text() or "").split("\n")[:-1]:
                    wrapper.output.say(line)
            return
        if wrapper.stop_asked:
            self.status = wrapper.exit_status or 1  # an engine that stops in good order exits 0, yet it never served
        elif wrapper.relaunching:
            return
        elif launch.ready and not (launch.fatal or launch.exit):
            if unmet_load(self._run):
                self._try_again(launch)
            else:
                self._succeed()
        elif wrapper.finished and not over and self._ended_well():
            if launch.ready:  # an offline job, such as a benchmark
                self._succeed()
            else:
                self._give_up("the command ended, and no engine in it began to serve")
        elif wrapper.finished and launch.ready:
            self._give_up("the engine ended as soon as it had begun to serve")
        elif wrapper.finished:
            self._try_again(launch)
        elif over or (launch.fatal and not launch.exit and wrapper.now - (launch.fatal.t or 0) > _HANG):
            wrapper.wind_down()

    def print_patch(self) -> None:
        """It comes last, and whole, so that it can be copied."""
        if text := self._patch_text():
            with suppress(OSError):
                write_text(text, sys.stderr)

    def _patch_text(self) -> str | None:
        """None once the file has the flags, as after the screen's key."""
        file, fitted = self._wrapper.file, self._monitor.fitted
        patch = file.patched_fix(fitted).patch if file and fitted and fitted.patch else None
        return patch and f"gpumon: to keep these flags, apply this or run fit with --write:\n{patch}"

    def _failed_behind_the_command(self) -> Launch | None:
        """Compose goes on with its other services, and a restart policy starts the same flags again."""
        for launch in self._run.launches:
            if launch.start and launch.start.t >= self._started_at and launch.engine and not launch.ready:
                failed = launch.fatal or any(error.recognised for error in launch.errors.standing)
                if (failed and (launch.succeeded or launch.saw("exited"))) or launch.value("exited", "status"):
                    return launch
        return None

    def _ended_well(self) -> bool:
        launch = self._run.launches[-1]
        return self._wrapper.exit_status == 0 and not (launch.fatal or launch.errors.standing)

    def _try_again(self, launch: Launch) -> None:
        wrapper, rules = self._wrapper, self._rules
        if wrapper.launches <= len(self._applied):
            self._give_up("the engine could not be launched again")
            return
        try:
            fix = next_fix(_up_to(self._run, launch), rules.keep, rules.allow)
        except Exception as error:
            fix = bug_text(error)
        if isinstance(fix, str):
            self._give_up(fix)
            return
        try:
            edited = wrapper.command_after(fix)
        except InputError as error:
            self._give_up(f"{error}. The fix: {_changes(fix)}")
            return
        if edited.argv in self._tried:
            self._give_up(f"the next fix, {_changes(fix)}, has been tried already")
        elif wrapper.launches >= rules.max_tries:
            self._give_up(f"--max-tries is {rules.max_tries}; the next would have been: {self._shown(edited)}")
        else:
            self._applied.append(fix)
            self._tried.add(edited.argv)
            if wrapper.output.passing:  # the screen says what was changed
                wrapper.notice(f"launch {wrapper.launches + 1} of at most {rules.max_tries}: {_changes(fix)}")
            wrapper.relaunch(fix)

    def _give_up(self, why: str) -> None:
        wrapper = self._wrapper
        self.status, self._decided_at = 1, wrapper.launches
        self.verdict = [f"fit gave up after {count_text(wrapper.launches, 'launch')}: {why}"]
        if wrapper.trial and wrapper.trial.written:
            self.verdict.append(f"it {wrapper.trial.written} on the way: {changes_text(self._net().changes)}")
        if not wrapper.finished and self._rules.stop_when_ready:  # it serves, but not the load
            wrapper.closing = True
            wrapper.stop()
        elif not (wrapper.output.passing and wrapper.finished):  # gpumon goes on, and must say why nothing more happens
            wrapper.notice(self.verdict[0])

    def _succeed(self) -> None:
        wrapper, fitted = self._wrapper, self._net()
        self._decided_at = wrapper.launches
        if fitted.changes:
            self.verdict.append(f"changed: {_changes(fitted)}")
        if fitted.cost:
            self.verdict.append(f"cost: {fitted.cost}")
        self.verdict.append(f"{fitted.note}: {fitted.command}")
        self._monitor.fitted = self._in_the_file(fitted) if fitted.changes else fitted
        if self._rules.stop_when_ready:
            self.status, wrapper.closing = self.status or 0, True
            wrapper.stop()
        elif wrapper.output.passing:  # the screen shows `fitted` instead
            for line in self.verdict:
                wrapper.notice(line)
            self._owes_patch = True

    def _in_the_file(self, fitted: Fix) -> Fix:
        """Writes what has worked, or makes the patch for it."""
        file, trial = self._wrapper.file, self._wrapper.trial
        if file is None:
            return fitted
        patch = None
        if self._rules.write:
            try:
                done = file.write(fitted)
                remark = (trial and trial.written) or done
            except InputError as error:
                remark, self.status = str(error), error.status
        else:
            offer = file.patched_fix(replace(fitted, note=None))
            patch, remark = offer.patch, offer.note or ""
        self.verdict += filter(None, [remark])
        return replace(fitted, patch=patch, note="; ".join(filter(None, (fitted.note, remark))))

    def _net(self) -> Fix:
        changes = net_changes(change for fix in self._applied for change in fix.changes)
        # Each cost is counted from the launch before it, so they add up.
        cost = "; then ".join(fix.cost.rstrip(".") for fix in self._applied if fix.cost)
        serving = f"serving after {count_text(self._wrapper.launches, 'launch')}"
        return Fix(tuple(changes), "computed", cost, command=self._shown(self._wrapper.engine_command), note=serving)

    def _shown(self, command: Command) -> str | None:
        shown, file = parse_command(printable(command.argv)).shell(), self._wrapper.file
        return file.shown(shown) if file else shown


def _up_to(run: Run, launch: Launch) -> Run:
    """Without the restarts that were cut short."""
    earlier = copy.copy(run)
    earlier.launches = [each for each in run.launches[: run.launches.index(launch)] if not _was_cut_short(each)]
    earlier.launches.append(launch)
    return earlier


def _was_cut_short(launch: Launch) -> bool:
    return not (launch.ready or launch.fatal or launch.errors.standing)


def _changes(fix: Fix) -> str:
    return changes_text(fix.changes)
