import json
import subprocess
import sys

import pytest

import gpumon
from gpumon.report.json_format import render_json
from tests.report import samples


def test_the_api_is_three_names():
    assert gpumon.__all__ == ["InputError", "Report", "explain"]
    assert set(gpumon.__all__) <= set(dir(gpumon))
    assert not hasattr(gpumon, "explian")


def test_importing_it_loads_nothing_else():
    script = (
        "import sys, gpumon; print(*sorted(name for name in sys.modules if name.startswith(('gpumon', 'msgspec'))))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == [
        "gpumon",
        "gpumon.decode",
        "gpumon.decode.conventions",
        "gpumon.errors",
        "gpumon.version",
    ]


def test_it_returns_what_the_command_prints(tmp_path, capsys):
    log = samples.write_log(tmp_path / "a.log", length=65536)
    report = gpumon.explain(tmp_path / "a.log", command="vllm serve org/chat-7b", gpu="L4")
    assert isinstance(report, gpumon.Report)
    assert report.diagnosis.cause == "context_too_long"
    _, out, _ = samples.gpumon(capsys, "explain", log, "--json", "--command", "vllm serve org/chat-7b", "--gpu", "L4")
    assert json.loads(out) == json.loads(render_json(report))


def test_a_command_may_be_words_and_a_size_may_be_bytes(tmp_path):
    log = samples.write_log(tmp_path / "a.log")
    assert gpumon.explain(log, command=["vllm", "serve", "x"], gpu_memory=24 << 30) == gpumon.explain(
        log, command="vllm serve x", gpu_memory="24GB"
    )


def test_bad_input_raises_and_an_unknown_gpu_warns(tmp_path):
    for paths in ([], [tmp_path], [tmp_path / "missing"]):
        with pytest.raises(gpumon.InputError):
            gpumon.explain(*paths)
    with pytest.warns(UserWarning, match="Voodoo"):
        gpumon.explain(samples.write_log(tmp_path / "a.log"), gpu="Voodoo 2")
