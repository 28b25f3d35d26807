"""What each bundled recording must be found to show."""

from pathlib import Path

import pytest

from gpumon.diagnose.analysis import analyse
from gpumon.engines.registry import new_run
from gpumon.sources.files import read_records

FOLDER = Path(__file__).parents[1] / "recordings"
VERDICTS = {
    "real-sglang-fraction-too-low": [("failed", "no_room_for_kv")],
    "real-sglang-sigterm": [("stopped", "none")],
    "real-vllm-ctrl-c": [("stopped", "none")],
    "real-vllm-fit": [("failed", "context_too_long"), ("stopped", "none")],
    "real-vllm-preemption": [("serving", "kv_pressure")],
    "sglang-nextn-state": [("failed", "state_cache_too_large")],
    "vllm-context-too-long": [("failed", "context_too_long")],
    "vllm-eight-gpus-pressure": [("stopped", "kv_pressure")],
    "vllm-free-below-request": [("failed", "gpu_in_use")],
    "vllm-negative-kv": [("failed", "no_room_for_kv")],
    "vllm-shared-gpu": [("stopped", "kv_pressure")],
    "vllm-warmup-oom": [("failed", "warmup_oom")],
}


@pytest.mark.parametrize("path", sorted(FOLDER.glob("*.jsonl")), ids=lambda path: path.stem)
def test_its_verdicts_and_that_no_launch_which_served_was_ever_called_hopeless(path):
    run, warned, revision = new_run(), set(), None
    for record in read_records([str(path)], every_line=True):
        run.feed(record)
        if run.revision != revision and not run.launches[-1].ready:
            revision, number = run.revision, len(run.launches)
            warned |= {number for finding in analyse(run, number).report.findings if finding.id == "cannot_start"}
    reports = [analyse(run, number).report for number in range(1, len(run.launches) + 1)]
    assert [(report.outcome, report.diagnosis.cause) for report in reports] == VERDICTS[path.stem]
    assert all(reports[number - 1].outcome == "failed" for number in warned)
    assert (run.header.origin == "real") == path.stem.startswith("real-") and run.header.note
