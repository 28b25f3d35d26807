import json
import os
import re
import subprocess
import sys
from argparse import Namespace
from xml.etree import ElementTree

import pytest

from gpumon.cli.outputs import check_report_paths, write_file
from gpumon.errors import InputError
from gpumon.records import Memory
from gpumon.run.hints import Hints
from gpumon.sources.files import load_run
from gpumon.units import GIB
from tests.report.samples import CONFIG, engine_run, gpumon, vllm_log, write_log, write_recording


@pytest.fixture
def failed(tmp_path):
    return write_log(tmp_path / "failed.log", length=65536)


def test_a_failure_is_explained_with_its_evidence_and_exits_0(capsys, failed):
    status, out, err = gpumon(capsys, "explain", failed)
    assert (status, err) == (0, "")
    assert out.startswith("FAILED while sizing the cache\nvLLM 0.12.0 · org/chat-7b")
    assert "5 │ INFO 03-20 10:00:45 [engine.py:1] Available KV cache memory: 4.00 GiB" in out
    assert "--max-model-len 65536 → " in out
    assert "\x1b" not in out


def test_run_picks_a_launch(capsys, tmp_path):
    (tmp_path / "both.log").write_text(vllm_log(length=65536) + vllm_log().replace(" 10:00:", " 10:05:"))

    def outcome(*options):
        return json.loads(gpumon(capsys, "explain", tmp_path / "both.log", "--json", *options)[1])["outcome"]

    assert [outcome(), outcome("--run", 1), outcome("--run", 2)] == ["serving", "failed", "serving"]


def test_evidence_is_quoted_from_the_file_that_holds_it(capsys, tmp_path, failed):
    (tmp_path / "stderr.log").write_text('  File "/vllm/other.py", line 1, in unrelated\n' * 9)
    out = gpumon(capsys, "explain", failed, tmp_path / "stderr.log")[1]
    assert f"  {failed}\n  4 │ INFO 03-20 10:00:39" in out
    assert "unrelated" not in out


def test_of_several_nodes_the_tightest_is_named(capsys, tmp_path):
    for node, rank, cache in (("node-0", 0, 4.0), ("node-1", 1, 3.0)):
        lines = vllm_log(cache=cache).splitlines(keepends=True)
        (tmp_path / f"{node}.log").write_text("".join(f"(Worker_TP{rank} pid=7) {line}" for line in lines[2:]))
    out = gpumon(capsys, "explain", tmp_path / "node-0.log", tmp_path / "node-1.log")[1]
    assert re.search(r"Tightest: rank Worker_TP1 on\s+\S*node-1", out)


def test_a_pasted_command_is_split_and_its_secrets_reach_no_format(capsys, tmp_path, failed):
    command = "HF_TOKEN=s3cret vllm serve org/chat-7b \\\n  --api-key s3cret \\\r\n  --max-model-len 65536"
    paths = [tmp_path / f"report.{suffix}" for suffix in ("json", "txt", "md", "svg")]
    _, out, _ = gpumon(capsys, "explain", failed, "--command", command, *(f"--report={path}" for path in paths))
    for text in (out, *(path.read_text() for path in paths)):
        assert "vllm serve org/chat-7b --api-key " in text
        assert "s3cret" not in text
    assert paths[1].read_text() == out


def test_an_unknown_gpu_is_a_warning(capsys, failed):
    status, out, err = gpumon(capsys, "explain", failed, "--gpu", "Voodoo 2", "--json")
    assert (status, json.loads(out)["outcome"]) == (0, "failed")
    assert err.startswith("gpumon: warning: the GPU 'Voodoo 2'")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--run", "2"], "there is no launch 2"),
        (["--run", "0"], "there is no launch 0"),
        (["--command", "vllm serve --api-key 's3cret"], "no closing quotation"),
        (["--gpu-memory", "lots"], "is not a size"),
        (["--gpu-memory", "0GB"], "more than 0"),
        (["--model-config", "nowhere.json"], "nowhere.json"),
        (["--report", "report.pdf"], "cannot tell the format"),
        (["--report", "nowhere/report.md"], "there is no directory nowhere"),
        (["--", "vllm", "serve"], "launches nothing"),
    ],
)
def test_bad_usage_gets_one_line(capsys, failed, options, message):
    status, out, err = gpumon(capsys, "explain", failed, *options)
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert message in err
    assert "s3cret" not in err


def test_a_report_never_replaces_an_input(capsys, tmp_path):
    log = write_log(tmp_path / "engine.txt")
    (tmp_path / "link.txt").symlink_to(log)
    (tmp_path / "hard.txt").hardlink_to(log)
    for name in ("engine.txt", "link.txt", "hard.txt"):
        assert gpumon(capsys, "explain", log, "--report", tmp_path / name)[0] == 2
    assert (tmp_path / "engine.txt").read_text() == vllm_log()


def test_a_report_never_replaces_a_recording_yet_to_be_made_or_a_models_config(tmp_path):
    with pytest.raises(InputError, match="would replace"):
        check_report_paths(Namespace(report=[f"{tmp_path}/./run.json"], record=tmp_path / "run.json"))
    with pytest.raises(InputError, match="would replace"):
        check_report_paths(Namespace(report=[f"{tmp_path}/config.json"], model_config=str(tmp_path)))


def test_a_report_is_replaced_whole_and_keeps_its_mode(tmp_path):
    path = tmp_path / "report.md"
    path.write_text("old")
    path.chmod(0o600)
    with path.open() as reader:
        write_file(str(path), "new")
        assert (reader.read(), path.read_text()) == ("old", "new")
    assert (path.stat().st_mode & 0o777, list(tmp_path.iterdir())) == (0o600, [path])


def test_one_report_that_cannot_be_written_does_not_cost_the_others(capsys, tmp_path, failed):
    (tmp_path / "full.md").symlink_to("/dev/full")
    status, _, err = gpumon(capsys, "explain", failed, "--report", tmp_path / "full.md", "--report", tmp_path / "a.txt")
    assert (status, "No space left" in err, (tmp_path / "a.txt").exists()) == (2, True, True)


def test_a_json_report_is_not_mistaken_for_a_log(capsys, tmp_path, failed):
    gpumon(capsys, "explain", failed, "--report", tmp_path / "a.json")
    status, _, err = gpumon(capsys, "explain", tmp_path / "a.json")
    assert (status, "is a JSON report" in err) == (2, True)


def test_an_unfinished_recording_says_so(capsys, tmp_path):
    path = write_recording(tmp_path / "r", engine_run()[:-2])
    assert "ended is not known" in " ".join(gpumon(capsys, "explain", path)[1].split())
    _, out, err = gpumon(capsys, "explain", path, "--json")
    assert (json.loads(out)["outcome"], "ended is not known" in err) == ("serving", True)


def test_each_launch_of_a_bare_log_gets_its_models_config_and_a_recording_gets_none(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, layers in (("chat-7b", 32), ("chat-70b", 80)):
        (tmp_path / "org" / name).mkdir(parents=True)
        (tmp_path / "org" / name / "config.json").write_text(json.dumps(CONFIG | {"num_hidden_layers": layers}))
    (tmp_path / "a.log").write_text(vllm_log() + vllm_log().replace("7b", "70b").replace(" 10:00:", " 10:05:"))
    launches = load_run(["a.log"], Hints()).launches
    assert [launch.setup.model_config["num_hidden_layers"] for launch in launches] == [32, 80]
    assert load_run([write_recording(tmp_path / "r", engine_run())], Hints()).launches[0].setup.model_config is None


def test_it_reads_standard_input_in_any_locale_without_heavy_imports():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "gpumon", "explain", "-"],
        input=vllm_log(length=65536).encode(),
        capture_output=True,
        check=True,
        env=os.environ | {"PYTHONIOENCODING": "ascii"},
    )
    assert b"--max-model-len 65536 -> " in done.stdout
    imported = {line.rsplit("|")[-1].strip() for line in done.stderr.decode().splitlines()}
    assert not imported & {"rich", "textual", "yaml", "huggingface_hub", "prometheus_client", "pynvml", "psutil"}


def picture_text(capsys, path):
    gpumon(capsys, "explain", path, "--report", f"{path}.svg")
    return " | ".join(filter(str.strip, ElementTree.parse(f"{path}.svg").getroot().itertext()))


def test_the_picture_keeps_a_short_spike_and_the_start_up_of_a_long_run(capsys, tmp_path):
    week = 7 * 86400
    later = [Memory(week / 2, (22 * GIB,)), Memory(week / 2 + 0.15, (20 * GIB,)), Memory(week, (20 * GIB,))]
    text = picture_text(capsys, write_recording(tmp_path / "r", [*engine_run()[:-2], *later]))
    assert all(part in text for part in ("peak 22.00 GiB", "time changes scale", "| 30 s |", "| 4 d |"))
    picture = (tmp_path / "r.svg").read_text()
    capacity = float(re.search(r'y2="([\d.]+)" stroke="[^"]*" stroke-opacity="0.7"', picture)[1])
    assert min(map(float, re.findall(r"V([\d.]+)H", picture))) == capacity


def test_the_picture_of_a_bare_log_says_what_it_is_drawn_from(capsys, tmp_path, failed):
    text = picture_text(capsys, failed)
    assert all(part in text for part in ("drawn from the log's figures", "| failed |", "| 30 s |"))
    (tmp_path / "untimed").write_text("".join(line[34:] for line in vllm_log().splitlines(keepends=True)))
    assert "| line 4 |" in picture_text(capsys, tmp_path / "untimed")


@pytest.mark.parametrize("text", ["", "hello\n"])
def test_input_that_tells_nothing_still_has_a_picture(capsys, tmp_path, text):
    (tmp_path / "a.log").write_text(text)
    assert picture_text(capsys, tmp_path / "a.log").startswith("UNKNOWN")


def test_the_report_on_one_line_says_each_thing_once(capsys, tmp_path):
    (tmp_path / "a.log").write_text(vllm_log(length=65536).splitlines()[5])
    out = gpumon(capsys, "explain", tmp_path / "a.log")[1]
    own = " ".join(line for line in out.splitlines() if "│" not in line)
    assert own.count("8.00 GiB") == 1
    assert [part for part in ("Phases", "Predicted", "━") if part in own] == []


def test_a_bug_report_has_the_command_even_without_a_fix(capsys, tmp_path):
    gpumon(capsys, "explain", write_recording(tmp_path / "r", engine_run()), "--report", tmp_path / "bug.md")
    text = (tmp_path / "bug.md").read_text(encoding="utf-8")
    assert "```sh\nvllm serve org/chat-7b --max-model-len 8192\n```\n\nWritten by gpumon " in text
