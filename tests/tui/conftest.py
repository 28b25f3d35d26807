import pytest


@pytest.fixture(autouse=True)
def in_colour(monkeypatch):
    """Whatever the shell that runs the tests prefers."""
    monkeypatch.delenv("NO_COLOR", raising=False)
