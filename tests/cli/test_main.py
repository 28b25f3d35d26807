import os
import re
import subprocess
import sys

import pytest

from gpumon.cli.main import COMMANDS, main
from tests.report.samples import gpumon, write_log


@pytest.mark.parametrize("command", ["", *COMMANDS])
def test_help_has_examples_and_its_prose_fits_the_terminal(capsys, monkeypatch, command):
    monkeypatch.setenv("COLUMNS", "80")
    with pytest.raises(SystemExit) as leaving:
        main([*command.split(), "--help"])
    prose, _, examples = capsys.readouterr().out.partition("\nexamples:\n")
    assert (leaving.value.code, f"gpumon {command}" in examples) == (0, True)
    assert [line for line in prose.splitlines() if len(line) > 80 or re.search(r"\w-$", line)] == []


@pytest.mark.parametrize(
    ("words", "hint"),
    [
        ("explian a.log", "did you mean explain?"),
        ("help", "did you mean --help?"),
        ("a.log", "gpumon explain a.log"),
        ("vllm serve org/model", "gpumon -- vllm ..."),
        ("--no-tui vllm serve org/model --port 80", "gpumon -- vllm ..."),
        ("--report a.md explain a.log", "options go after the command"),
        ("explain a.log --nonsense", "--nonsense (see gpumon explain --help)"),
    ],
)
def test_a_slip_is_told_what_to_write(capsys, tmp_path, monkeypatch, words, hint):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.log").touch()
    status, out, err = gpumon(capsys, *words.split())
    assert (status, out, hint in err) == (2, "", True)


@pytest.mark.parametrize(
    "words",
    [
        ["HF_TOKEN=s3cret", "vllm", "serve"],
        ["vllm serve org/model --api-key s3cret"],
        ["explain", "a.log", "--command", "vllm", "serve", "--api-key", "s3cret"],
        ["explain", "two\nlines \x1b[31mred"],
    ],
)
def test_an_error_is_one_plain_line_without_secrets(capsys, words):
    status, _, err = gpumon(capsys, *words)
    assert (status, err[:-1].isprintable(), "s3cret" in err) == (2, True, False)


@pytest.mark.parametrize(
    ("redirect", "status", "said"),
    [(">/dev/full", 2, "gpumon: cannot write to standard output: No space left on device\n"), (">&-", 0, "")],
)
def test_output_that_cannot_be_printed_is_no_failed_check(tmp_path, redirect, status, said):
    words = [sys.executable, "-m", "gpumon", "check", write_log(tmp_path / "a.log"), "--junit", tmp_path / "a.xml"]
    env = os.environ | {"GITHUB_ACTIONS": "true", "GITHUB_STEP_SUMMARY": ""}
    done = subprocess.run(["sh", "-c", f'"$@" {redirect}', "sh", *words], capture_output=True, text=True, env=env)
    assert (done.returncode, done.stderr, (tmp_path / "a.xml").exists()) == (status, said, True)
