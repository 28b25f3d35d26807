"""What the timeline and the ledger bar show of a launch."""

from collections.abc import Iterator

from gpumon.decode.event import Event
from gpumon.diagnose.examination import Examination
from gpumon.run.errors import speaker
from gpumon.run.launch import Launch
from gpumon.run.series import Series
from gpumon.schema import Phase, PhaseName

_Span = tuple[PhaseName, float | None]
_TIMED: dict[str, PhaseName] = {"weights_end": "weights", "compile_end": "compile", "graphs_end": "graphs"}


def phases(exam: Examination) -> Iterator[Phase]:
    launch = exam.evidence.launch
    spans = _with_unannounced(launch, [(span.name, span.start) for span in launch.phases.spans])
    if exam.trainer and not launch.engine:
        return  # a trainer keeps its engine silent, so nothing says when the start was over
    end = launch.ended_at if launch.start else launch.last_logged_at
    if exam.outcome == "failed":
        failure = exam.evidence.root or launch.fatal
        end = failure.t if failure else end
        # The frames may show that it had gone on to a phase which prints nothing.
        phase = exam.evidence.phase
        if phase == "draft" and spans and spans[-1][0] == "weights" and not launch.saw("weights_end", "weights_read"):
            spans[-1] = phase, spans[-1][1]  # the one load in this paste is the draft's
        elif phase and not launch.ready and not launch.stop and (not spans or spans[-1][0] != phase):
            spans.append((phase, end))
    elif exam.outcome in ("starting", "serving"):
        end = None
    for (name, start), (_, following) in zip(spans, [*spans[1:], (None, end)], strict=False):
        finish = following if following is None or start is None else max(following, start)
        yield Phase(name, _seconds(start), _seconds(finish))


def _with_unannounced(launch: Launch, spans: list[_Span]) -> list[_Span]:
    """Where no line marks a phase's start, the one at its end may say how long it took."""
    announced = dict(spans)
    for event in launch.named(*_TIMED):
        phase, last = _TIMED[event.name], launch.latest(event.name)
        is_news = phase not in announced and last and speaker(event) == speaker(last)  # every rank says the same
        if is_news and event.t is not None and "seconds" in event.values:
            start = event.t - event.values["seconds"]
            before = [span for span in spans if span[1] is not None and span[1] <= start + 1 and span[1] < event.t]
            if before:
                later = spans[len(before) :]
                goes_on = [] if later and (later[0][1] or 0) <= event.t else [(before[-1][0], event.t)]
                spans = [*before, (phase, max(start, before[-1][1] or 0)), *goes_on, *later]
    return spans


def _seconds(t: float | None) -> float | None:
    return None if t is None else round(t, 2)


def _position(event: Event) -> float:
    """A log with no times is drawn by line number."""
    return event.line if event.t is None else event.t


def logged_memory(exam: Examination) -> Series:
    series, oom, root = Series(), exam.evidence.oom, exam.evidence.root
    timed = exam.evidence.launch.last_logged_at is not None
    levels = list(exam.reading.levels if exam.reading else ())
    if root and oom and oom.total and oom.free is not None:
        levels.append((root, oom.total - oom.free))
    for event, level in levels:
        series.add((event.t or 0) if timed else event.line, level)
    return series


def failed_at(exam: Examination) -> float | None:
    if exam.outcome != "failed":
        return None
    launch = exam.evidence.launch
    event = exam.evidence.root or launch.fatal or exam.verdict.error
    if event and (event.t is not None or launch.last_logged_at is None):
        return _position(event)
    return launch.ended_at or launch.last_logged_at
