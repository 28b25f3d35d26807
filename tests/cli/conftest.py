import os

import pytest

from tests.scripted.bench import GIB, Bench


@pytest.fixture
def bench(tmp_path, nvml):
    """One idle GPU of 24 GiB."""
    nvml.set_gpus(24 * GIB)
    unset = ("PYTHONUNBUFFERED", "PYTHONDONTWRITEBYTECODE", "GITHUB_ACTIONS")
    env = {name: value for name, value in os.environ.items() if name not in unset}
    bench = Bench(tmp_path, env)
    bench.install_scripts()
    yield bench
    bench.close()
