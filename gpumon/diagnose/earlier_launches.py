"""What went before the launch that is reported: how each launch ended, and what was changed for the next."""

from collections.abc import Callable, Iterator
from itertools import pairwise

from gpumon.engines.registry import parse_command
from gpumon.run.run import Run
from gpumon.schema import Change, Direction, EarlierLaunch, Report, Value

_LATEST = 7  # of a restart loop, besides its first launch
_RACED = (
    "It found no room for a cache, although the next launch did in the same budget. If no flag was changed, most "
    "likely it was charged for memory that another process took while it measured: start them one at a time."
)


def earlier_launches(run: Run, last: Report, report_of: Callable[[int], Report]) -> tuple[EarlierLaunch, ...]:
    """Those of the same container that failed, or after which something was changed."""
    container = run.launch(last.run).container
    numbers = [number for number, launch in run.numbered.items() if number < last.run and launch.container == container]
    reports = {number: report_of(number) for number in {*numbers[:2], *numbers[-_LATEST:]}} | {last.run: last}
    told = []
    for number, following in pairwise([*numbers, last.run]):
        if number not in (numbers[0], *numbers[-_LATEST:]):
            continue
        report, diagnosis = reports[number], reports[number].diagnosis
        changes = tuple(changes_between(run, report, reports[following]))
        made = {(change.flag, change.new) for change in changes}
        fix = next((fix for fix in diagnosis.fixes if made == {(each.flag, each.new) for each in fix.changes}), None)
        if changes or report.outcome == "failed":
            summary = _RACED if not changes and _lost_a_race(report, reports[following]) else diagnosis.summary
            ending = (number, report.outcome, diagnosis.cause, summary, diagnosis.error, report.command)
            told.append(EarlierLaunch(*ending, *((fix.changes, fix.cost or None) if fix and made else (changes, None))))
    return tuple(told)


def _lost_a_race(report: Report, next_report: Report) -> bool:
    """With the same budget, the same model had a cache after all."""
    same = report.budget_gib is not None and (report.budget_gib, report.model) == (
        next_report.budget_gib,
        next_report.model,
    )
    return same and report.diagnosis.cause == "no_room_for_kv" and (next_report.facts.kv_available_gib or 0) > 0


def changes_between(run: Run, report: Report, next_report: Report) -> Iterator[Change]:
    """From the commands. Where those do not show it, as with a script or a bare log, from the logged flags."""
    launch, next_launch = run.launch(report.run), run.launch(next_report.run)
    if launch.start and next_launch.start and launch.start.command != next_launch.start.command:
        before, after = parse_command(launch.start.command), parse_command(next_launch.start.command)
        for flag in {**before.flags, **after.flags}:
            if (new := after.flags.get(flag)) != before.flags.get(flag):
                old = before.flags.get(flag, report.flags.get(flag))
                yield Change("flag", flag, _direction(old, new), old, new)
        for name in {**before.env, **after.env}:
            if (old := before.env.get(name)) != (new := after.env.get(name)):
                yield Change("env", name, _direction(old, new), old, new)
    elif report.model == next_report.model:
        for flag, old in report.flags.items():  # one that either lacks may be unknown, and not unset
            if old is not None and (new := next_report.flags.get(flag)) not in (None, old):
                yield Change("flag", flag, _direction(old, new), old, new)


def _direction(old: Value, new: Value) -> Direction:
    if isinstance(old, int | float) and isinstance(new, int | float) and not isinstance(new, bool) and new != old:
        return "raise" if new > old else "lower"
    return "unset" if new is None else "set"
