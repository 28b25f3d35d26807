"""Real engines on the CPU. `make test-engines` installs them and names their virtual environments."""

import os
from pathlib import Path

import pytest

ENGINES = Path(__file__).parents[2] / ".engines"


def _environment(engine):
    variable = f"GPUMON_{engine.upper()}_ENV"
    path = Path(os.environ.get(variable) or ENGINES / engine).absolute()
    if not (path / "bin" / engine).exists():
        pytest.fail(f"{path} holds no {engine}: run `make test-engines`, or set {variable}", pytrace=False)
    return path


@pytest.fixture(scope="session")
def vllm_env():
    return _environment("vllm")


@pytest.fixture(scope="session")
def sglang_env():
    return _environment("sglang")
