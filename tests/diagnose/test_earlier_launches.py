"""A report keeps what went before its launch."""

from msgspec.structs import replace

from gpumon.diagnose.analysis import analyse
from gpumon.engines.registry import new_run, parse_command
from gpumon.records import Line, Started
from gpumon.schema import Change
from tests.tui.stories import COMMAND, TOO_LONG, Story


def report_of(records):
    run = new_run()
    for record in records:
        run.feed(record)
    return analyse(run).report


def relaunched_as(command):
    records = Story().loads().fails().loads().serves(1).records
    return report_of(
        replace(each, command=command) if isinstance(each, Started) and each.t else each for each in records
    )


def test_a_relaunch_keeps_the_error_the_fix_and_its_cost():
    fix = report_of(Story().loads().fails().records).diagnosis.fixes[0]
    (first,) = relaunched_as(parse_command(COMMAND).edited(fix.changes).argv).earlier
    assert (first.run, first.outcome, first.cause) == (1, "failed", "context_too_long")
    assert first.error in TOO_LONG
    assert (first.changes, first.cost) == (fix.changes, fix.cost)


def test_a_change_that_no_fix_proposed_is_read_from_the_commands():
    (first,) = relaunched_as(("MAX_JOBS=2", *COMMAND[:-1], "1234")).earlier
    assert first.changes == (
        Change("flag", "--max-model-len", "lower", 32768, 1234),
        Change("env", "MAX_JOBS", "set", None, "2"),
    )
    assert first.cost is None


def test_in_a_bare_log_it_is_read_from_the_logged_flags():
    lines = [each for each in Story().loads().fails().loads().serves(1).records if isinstance(each, Line)]
    (first,) = report_of(
        replace(each, text=each.text.replace("32768", "4096")) if each.t > 40 else each for each in lines
    ).earlier
    assert [(change.flag, change.old, change.new) for change in first.changes] == [("--max-model-len", 32768, 4096)]


def test_of_a_restart_loop_the_first_launch_and_the_latest_are_kept():
    story = Story()
    for _ in range(12):
        story.loads().fails()
    assert [each.run for each in report_of(story.records).earlier] == [1, *range(5, 12)]
