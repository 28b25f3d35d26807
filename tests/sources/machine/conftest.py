import pytest

from tests.sources.machine.support import Cast, Watch


@pytest.fixture
def cast():
    cast = Cast()
    yield cast
    cast.end_all()


@pytest.fixture
def watch(nvml):
    """Not started, so that a test can set the machine up first."""
    watch = Watch()
    yield watch
    watch.sampler.close()
