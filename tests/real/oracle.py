"""Asks a real engine's Python many questions in one run, since importing the engine takes most of the time."""

import json
import os
import subprocess
from pathlib import Path

OFFLINE = {"HF_HUB_OFFLINE": "1", "VLLM_NO_USAGE_STATS": "1", "VLLM_HOST_IP": "127.0.0.1", "GLOO_SOCKET_IFNAME": "lo"}


def ask(environment, script, questions, folder):
    """Runs a script beside this file with two arguments: the questions' JSON file, and the answers'."""
    asked, answered = folder / "questions.json", folder / "answers.json"
    asked.write_text(json.dumps(questions))
    command = [environment / "bin" / "python", Path(__file__).with_name(script), asked, answered]
    result = subprocess.run(
        command, cwd=folder, env=os.environ | OFFLINE, stdin=subprocess.DEVNULL, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr[-4000:]
    return json.loads(answered.read_text())
