"""Tests see neither the machine's own NVML library nor its container daemon, whether or not it has them."""

import ctypes
import os

import pytest

from gpumon.command.containers import CLIENTS
from tests.fake_nvml.driver import LIBRARY, FakeDriver, build

_MACHINE_ENV = dict(os.environ)


@pytest.fixture(scope="session", autouse=True)
def nvml_library(tmp_path_factory):
    """Until a test asks for `nvml`, the stand-in answers that no driver is loaded, here and in subprocesses."""
    folder = build(tmp_path_factory.mktemp("nvml-library"))
    ctypes.CDLL(str(folder / LIBRARY))  # pynvml asks for it by name, and gets this loaded copy
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LD_LIBRARY_PATH", str(folder), prepend=os.pathsep)
        for name in ("FAKE_NVML_DIR", "CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER", "NVIDIA_VISIBLE_DEVICES"):
            patch.delenv(name, raising=False)
        yield folder


@pytest.fixture(scope="session", autouse=True)
def no_containers(tmp_path_factory):
    """Until a test installs the scripted client, every client answers that it knows no such container."""
    folder = tmp_path_factory.mktemp("clients")
    for client in CLIENTS:
        (folder / client).write_text("#!/bin/sh\necho 'no such container' >&2\nexit 1\n")
        (folder / client).chmod(0o755)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", str(folder), prepend=os.pathsep)
        yield


@pytest.fixture
def nvml(nvml_library, tmp_path_factory, monkeypatch):
    """A stand-in driver. Subprocesses inherit it; one with an environment of its own needs `.env` added."""
    driver = FakeDriver(nvml_library, tmp_path_factory.mktemp("nvml"))
    monkeypatch.setenv("FAKE_NVML_DIR", driver.env["FAKE_NVML_DIR"])
    return driver


@pytest.fixture
def machine_env():
    """The environment that pytest was started in: a subprocess with it gets the real driver, if there is one."""
    return dict(_MACHINE_ENV)
