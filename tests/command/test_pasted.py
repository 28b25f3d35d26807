import pytest

from gpumon.engines.registry import parse_command
from gpumon.schema import Change
from gpumon.sources.hints import read_hints


@pytest.mark.parametrize(
    ("pasted", "kept"),
    [
        ("vllm serve m 2>&1 | tee engine.log", "vllm serve m"),
        ("nohup vllm serve m > engine.log 2>&1 &", "nohup vllm serve m"),
        ("$ vllm serve m  # the small one", "vllm serve m"),
        ("cd /srv && vllm serve m", "vllm serve m"),
        ("vllm serve m \\ \r\n  --port 1\n  --seed 2", "vllm serve m --port 1 --seed 2"),
        ('vllm serve $MODEL --download-dir "$HOME/a b"', 'vllm serve $MODEL --download-dir "$HOME/a b"'),
        ("vllm serve '$literal'", "vllm serve '$literal'"),
        ("docker run -v $(pwd):/m vllm/vllm-openai /m", "docker run -v $(pwd):/m vllm/vllm-openai /m"),
        ("vllm serve `cat model.txt` --seed 1", "vllm serve `cat model.txt` --seed 1"),
        ("vllm serve m -tp `nvidia-smi -L | wc -l`", "vllm serve m -tp `nvidia-smi -L | wc -l`"),
        ("vllm serve m -tp $(nvidia-smi -L | wc -l)", "vllm serve m -tp $(nvidia-smi -L | wc -l)"),
        ('vllm serve m --api-key "secret$X" --seed 1', "vllm serve m --api-key '<redacted>' --seed 1"),
    ],
)
def test_a_pasted_command_still_runs_once_it_is_fixed(pasted, kept):
    command = parse_command(read_hints(pasted, None, None, None).command)
    fixed = command.edited([Change("flag", "--max-model-len", "set", None, 512)])
    assert fixed.shell() == f"{kept} --max-model-len 512"


def test_a_placeholder_is_no_redirection():
    command = read_hints("vllm serve <org/model> --trust-remote-code", None, None, None).command
    assert command == ("vllm", "serve", "<org/model>", "--trust-remote-code")
