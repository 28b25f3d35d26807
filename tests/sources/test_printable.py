import pytest

from gpumon.decode.secrets import Secrets
from gpumon.engines.registry import parse_command
from gpumon.sources.printable import bug_text
from gpumon.sources.secrets import learn_secrets
from tests.report.samples import gpumon


@pytest.mark.parametrize(
    ("argv", "env"),
    [
        (["vllm", "serve", "m", "--api-key", "other1", "hunter2"], {}),
        (["vllm", "serve", "m", "--api-key=hunter2"], {}),
        (["docker", "run", "-e", "HF_TOKEN=hunter2", "image"], {}),
        (["sh", "-c", "exec vllm serve m --api-key 'hunter2' --port 1"], {}),
        (["serve.sh"], {"VLLM_API_KEY": "hunter2"}),
    ],
)
def test_a_secret_is_hidden_where_a_line_repeats_it_without_its_name(argv, env):
    secrets = Secrets()
    secrets.learn(argv, env)
    assert secrets.hide("error: unrecognized arguments: hunter2") == "error: unrecognized arguments: <redacted>"


def test_a_secret_is_learnt_from_a_config_file_and_from_a_manifest(tmp_path):
    (tmp_path / "c.yaml").write_text("api-key:\n  - first-key\n  - hunter2\nmodel: org/chat-7b\n")
    secrets = Secrets()
    learn_secrets(secrets, parse_command(["vllm", "serve", "--config", str(tmp_path / "c.yaml")]), {})
    secrets.learn([], {"env": [{"name": "HF_TOKEN", "value": "abc123"}], "args": ["--api-key", "def456"]})
    assert secrets.hide("first-key hunter2 abc123 def456 org/chat-7b") == "<redacted> " * 4 + "org/chat-7b"


@pytest.mark.parametrize("key", ["memory", "131072", "Qwen3-8B"])
def test_a_key_that_is_also_a_word_of_the_log_leaves_the_log_whole(key):
    secrets, line = Secrets(), "Qwen3-8B: no memory for 131072 tokens"
    secrets.learn(["vllm", "serve", "Qwen/Qwen3-8B", "--api-key", key], {})
    assert secrets.hide(line) == line


def test_a_bugs_message_is_one_line_without_secrets():
    text = bug_text(ValueError("\x1b[2Jbad\ncommand --api-key hunter2"))
    assert text.isprintable() and "hunter2" not in text


@pytest.mark.parametrize("given", ["--api-key hunter2", "--config c.yaml"])
def test_a_secret_of_the_given_command_stays_out_of_the_report(capsys, tmp_path, monkeypatch, given):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "c.yaml").write_text("api-key: hunter2\n")
    (tmp_path / "a.log").write_text("torch.OutOfMemoryError: CUDA out of memory, said hunter2\n")
    _, out, _ = gpumon(capsys, "explain", "a.log", "--json", "--command", f"vllm serve m {given}")
    assert "said <redacted>" in out and "hunter2" not in out
