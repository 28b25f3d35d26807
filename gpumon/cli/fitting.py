"""The loop of `fit`. It is a sink, so it turns with the monitor, on the screen or off it."""

from collections.abc import Collection, Sequence

from msgspec.structs import replace

from gpumon.command.command import Command
from gpumon.diagnose.retry import next_fix
from gpumon.engines.registry import parse_command
from gpumon.monitor import Monitor
from gpumon.records import Record
from gpumon.report.words import changes_text, count_text
from gpumon.schema import Change, Fix
from gpumon.sources.engine.printable import bug_text, printable
from gpumon.sources.engine.wrapper import Wrapper

_HANG = 30.0  # an engine that has announced its failure sometimes never exits


class Fitting:
    def __init__(
        self,
        monitor: Monitor,
        wrapper: Wrapper,
        keep: Collection[str],
        allow: Collection[str],
        max_tries: int,
        stop_when_ready: bool,
    ) -> None:
        self._monitor, self._run, self._wrapper = monitor, monitor.run, wrapper
        self._keep, self._allow = keep, allow
        self._max_tries, self._stop_when_ready = max_tries, stop_when_ready
        self._applied: list[Fix] = []
        self._tried = {wrapper.command.argv}
        self._decided_at: int | None = None  # the launch that served, or after which it gave up
        self.verdict: list[str] = []
        self.status: int | None = None  # None leaves the exit status to the engine

    def __call__(self, records: Sequence[Record]) -> None:
        launch, wrapper = self._run.launches[-1], self._wrapper
        if self._decided_at is not None:
            if wrapper.launches > self._decided_at:  # the user has taken over, with the screen's relaunch key
                self.status, self.verdict, self._monitor.fitted = None, [], None
            return
        if wrapper.stop_asked:
            self.status = wrapper.exit_status or 1  # an engine that stops in good order exits 0, yet it never served
            return
        if launch.ready and not (launch.fatal or launch.exit):
            self._succeed()
        elif wrapper.finished and self._ended_well():
            if launch.ready:  # an offline job, such as a benchmark
                self._succeed()
            else:
                self._give_up("the command ended, and no engine in it began to serve")
        elif wrapper.finished and launch.ready:
            self._give_up("the engine ended as soon as it had begun to serve")
        elif wrapper.finished:
            self._try_again()
        elif launch.fatal and not launch.exit and wrapper.now - (launch.fatal.t or 0) > _HANG:
            wrapper.wind_down()

    def _ended_well(self) -> bool:
        launch = self._run.launches[-1]
        return self._wrapper.exit_status == 0 and not (launch.fatal or launch.errors.standing)

    def _try_again(self) -> None:
        wrapper = self._wrapper
        if wrapper.launches <= len(self._applied):
            self._give_up("the engine could not be launched again")
            return
        try:
            fix = next_fix(self._run, self._keep, self._allow)
        except Exception as error:
            fix = bug_text(error)
        if isinstance(fix, str):
            self._give_up(fix)
        elif not wrapper.can_relaunch(fix):
            self._give_up(f"the flags are out of reach in this command; change them yourself: {_changes(fix)}")
        elif (edited := wrapper.command.edited(fix.changes)).argv in self._tried:
            self._give_up(f"the next fix, {_changes(fix)}, has been tried already")
        elif wrapper.launches >= self._max_tries:
            self._give_up(f"--max-tries is {self._max_tries}; the next would have been: {_shown(edited)}")
        else:
            self._applied.append(fix)
            self._tried.add(edited.argv)
            wrapper.notice(f"launch {wrapper.launches + 1} of at most {self._max_tries}: {_changes(fix)}")
            wrapper.relaunch(fix)

    def _give_up(self, why: str) -> None:
        self.status, self._decided_at = 1, self._wrapper.launches
        self.verdict = [f"fit gave up after {count_text(self._wrapper.launches, 'launch')}: {why}"]
        if not self._wrapper.output.passing:  # the screen stays open, and must say why nothing more happens
            self._wrapper.notice(self.verdict[0])

    def _succeed(self) -> None:
        wrapper = self._wrapper
        self._decided_at = wrapper.launches
        # Each cost is counted from the launch before it, so they add up.
        cost = "; then ".join(fix.cost.rstrip(".") for fix in self._applied if fix.cost)
        serving = f"serving after {count_text(wrapper.launches, 'launch')}"
        fitted = Fix(tuple(self._net_changes()), "computed", cost, command=_shown(wrapper.command), note=serving)
        self._monitor.fitted = fitted
        if fitted.changes:
            self.verdict.append(f"changed: {_changes(fitted)}")
        if cost:
            self.verdict.append(f"cost: {cost}")
        self.verdict.append(f"{serving}: {fitted.command}")
        if self._stop_when_ready:
            self.status, wrapper.closing = 0, True
            wrapper.stop()
        elif wrapper.output.passing:  # the screen shows `fitted` instead
            for line in self.verdict:
                wrapper.notice(line)

    def _net_changes(self) -> list[Change]:
        """From the first launch to the last."""
        net: dict[str, Change] = {}
        for change in (change for fix in self._applied for change in fix.changes):
            net[change.flag] = replace(change, old=net.get(change.flag, change).old)
        return list(net.values())


def _changes(fix: Fix) -> str:
    return changes_text(fix.changes)


def _shown(command: Command) -> str:
    return parse_command(printable(command.argv)).shell()
