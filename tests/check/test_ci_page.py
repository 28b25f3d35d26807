"""Runs the commands of docs/ci.md, and compares what they print with what the page shows."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import yaml

from tests.report.samples import engine_run, gpumon, write_recording

PAGE = (Path(__file__).parents[2] / "docs" / "ci.md").read_text()
STEP = re.compile(r"^\$ (.*<<'END'\n(?:.*\n)*?END\n|.*\n)((?:(?!\$ ).*\n)*)", re.MULTILINE)


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", PAGE, re.DOTALL)


def test_the_walk_through_fails_and_then_passes_as_the_page_shows(tmp_path):
    steps = [step for block in blocks("console") for step in STEP.findall(block)]
    script = f'gpumon() {{ {shlex.quote(sys.executable)} -m gpumon "$@"; }}\n'
    script += "".join(f"{command}last=$?; printf '\\f'; (exit $last)\n" for command, _ in steps)
    env = os.environ | {"GITHUB_ACTIONS": "", "PYTHONIOENCODING": "utf-8"}
    done = subprocess.run(["bash", "-c", script], cwd=tmp_path, env=env, capture_output=True, encoding="utf-8")
    assert done.stderr == ""
    for (command, shown), printed in zip(steps, done.stdout.split("\f")[:-1], strict=True):
        assert re.fullmatch(re.escape(shown).replace(r"\.\.\.", ".*"), printed, re.DOTALL), command + printed
    assert [shown for command, shown in steps if command == "echo $?\n"][:2] == ["1\n", "0\n"]


def test_the_workflows_check_passes_a_good_recording(tmp_path, monkeypatch, capsys):
    [workflow] = blocks("yaml")
    commands = [shlex.split(step.get("run", "")) for step in yaml.safe_load(workflow)["jobs"]["memory"]["steps"]]
    [check] = [words[1:] for words in commands if words[:2] == ["gpumon", "check"]]
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("GITHUB_ACTIONS", raising=False)
    gpumon(capsys, "explain", write_recording(tmp_path / "run.jsonl.gz", engine_run()), "--report", "baseline.json")
    assert gpumon(capsys, *check)[0] == 0
    assert (tmp_path / "memory.xml").exists()


def test_the_page_never_installs_by_name():
    assert not re.search(r"pip install gpumon", PAGE)
