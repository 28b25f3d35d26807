import json

import pytest

from tests.report.samples import gpumon, vllm_log, write_log


@pytest.fixture
def good(tmp_path):
    return write_log(tmp_path / "good.log", length=30000)


def diff(capsys, *words):
    status, out, _ = gpumon(capsys, "diff", *words, "--json")
    assert status == 0
    return json.loads(out)


def test_a_flag_that_broke_the_launch_comes_first(capsys, tmp_path, good):
    result = diff(capsys, good, write_log(tmp_path / "b.log", length=65536, weights=14.2, cache=3.8, version="0.13.0"))
    assert result["summary"] == "A served; B failed while sizing the cache."
    assert result["explanation"][0] == "--max-model-len 30000 → 65536"


def test_a_flag_that_would_have_done_no_harm_does_not(capsys, tmp_path, good):
    bad = write_log(tmp_path / "b.log", length=31000, weights=16.0, cache=2.0, version="0.13.0")
    explanation = diff(capsys, good, bad)["explanation"]
    assert explanation[:2] == ["weights 14.00 GiB → 16.00 GiB", "the engine vLLM 0.12.0 → vLLM 0.13.0"]
    assert diff(capsys, bad, good)["explanation"][0] == "weights 16.00 GiB → 14.00 GiB"


def test_no_change_is_blamed_for_a_failure_that_is_not_about_memory(capsys, tmp_path, good):
    start = "".join(vllm_log(length=65536).splitlines(keepends=True)[:3])
    error = 'Traceback (most recent call last):\n  File "a.py", line 1, in f\nKeyError: "lm_head.weight"\n'
    (tmp_path / "b.log").write_text(start + error + "RuntimeError: Engine core initialization failed.\n")
    result = diff(capsys, good, tmp_path / "b.log")
    assert (result["b"]["outcome"], result["ranked"]) == ("failed", False)
    assert "lm_head.weight" in gpumon(capsys, "diff", good, tmp_path / "b.log")[1]


def test_figures_stand_side_by_side(capsys, tmp_path, good):
    (tmp_path / "b.log").write_text(vllm_log(weights=15.0, cache=3.0, version="0.13.0").replace(":09 ", ":04 "))
    rows = [" ".join(line.split()) for line in gpumon(capsys, "diff", good, tmp_path / "b.log")[1].splitlines()]
    expected = {
        "Both served.",
        "version 0.12.0 0.13.0 changed",
        "--max-model-len 30000 8192 changed",
        "weights 14.00 GiB 15.00 GiB +1.00 GiB",
        "graphs 0.50 GiB 0.50 GiB",
        "tokens in the cache 32,768 24,576 -8,192",
        "weights 30 s 35 s +5 s",
    }
    assert expected - set(rows) == set()


def test_a_saved_report_stands_in_for_its_log(capsys, tmp_path, good):
    gpumon(capsys, "explain", good, "--report", tmp_path / "good.json")
    result = diff(capsys, tmp_path / "good.json", good)
    assert (result["a"], result["explanation"]) == (result["b"], [])


@pytest.mark.parametrize(
    ("edit", "message"), [(('"schema": 1', '"schema": 2'), "schema 2"), (('"runs": 1', '"runs": []'), "runs")]
)
def test_a_report_that_cannot_be_read_is_refused(capsys, tmp_path, good, edit, message):
    (tmp_path / "a.json").write_text(gpumon(capsys, "explain", good, "--json")[1].replace(*edit))
    status, _, err = gpumon(capsys, "diff", tmp_path / "a.json", good)
    assert (status, message in err) == (2, True)


def test_two_launches_of_one_file(capsys, tmp_path):
    path = tmp_path / "both.log"
    path.write_text(vllm_log(length=65536) + vllm_log().replace(" 10:00:", " 10:05:"))
    result = diff(capsys, path, path, "--run-a", 1, "--run-b", 2)
    assert result["explanation"][0] == "--max-model-len 65536 → 8192"


def test_another_model_comes_before_the_weights_that_it_brought(capsys, tmp_path, good):
    (tmp_path / "b.log").write_text(vllm_log(length=30000, weights=16.0, cache=2.0).replace("7b", "8b"))
    assert diff(capsys, good, tmp_path / "b.log")["explanation"][0] == "the model org/chat-7b → org/chat-8b"


def test_other_json_is_refused_by_name(capsys, tmp_path, good):
    others = {
        "schema 2": '{"schema": 2, "everything": "renamed"}',
        "result of a check": gpumon(capsys, "check", good, "--json")[1],
        "or a diff": gpumon(capsys, "diff", good, good, "--json")[1],
    }
    for message, text in others.items():
        (tmp_path / "a.json").write_text(text)
        status, _, err = gpumon(capsys, "diff", tmp_path / "a.json", good)
        assert (status, message in err) == (2, True)
