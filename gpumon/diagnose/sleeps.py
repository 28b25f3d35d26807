"""When an engine beside a trainer slept and woke. The frameworks silence its log, so the samples come first."""

from collections.abc import Iterator
from itertools import pairwise

from gpumon.run.launch import Launch
from gpumon.run.run import Run
from gpumon.run.series import Series
from gpumon.units import GIB

_LEAST_GIVEN_BACK = 2 * GIB
_LATEST_MARKED = 6  # a long run has thousands, and its layers show the rhythm anyway


def sleeps(run: Run, launch: Launch) -> list[tuple[float, str]]:
    """The latest moments, each "sleep" or "wake"."""
    hardware, gpu = run.hardware, run.hardware.tightest()
    sampled = gpu and hardware.used_by_trainer[gpu.index].peak() and list(_sampled(hardware.used_by_engine[gpu.index]))
    return (sampled or list(_logged(launch)))[-_LATEST_MARKED:]


def _sampled(engine: Series) -> Iterator[tuple[float, str]]:
    """Sleep gives back most of what the engine held. Only one that has ended holds nothing."""
    awake, asleep = 0.0, None
    for t, held in zip(engine.times, engine.values, strict=True):
        if asleep is None and 0 < held < min(awake / 2, awake - _LEAST_GIVEN_BACK):
            asleep = held
            yield t, "sleep"
        elif asleep is not None and held > asleep + _LEAST_GIVEN_BACK / 2:
            awake, asleep = held, None
            yield t, "wake"
        elif asleep is None:
            awake = max(awake, held)
        else:
            asleep = min(asleep, held)


def _logged(launch: Launch) -> Iterator[tuple[float, str]]:
    for before, span in pairwise(launch.phases.spans):
        if span.start is not None and (span.name == "sleep" or (before.name, span.name) == ("sleep", "serving")):
            yield span.start, "sleep" if span.name == "sleep" else "wake"
