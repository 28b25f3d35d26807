import os

import psutil

from gpumon.sources.machine.container_client import Inspection, State


def test_a_pid_from_a_daemon_elsewhere_is_not_taken_for_a_local_process():
    here = State(running=True, pid=os.getpid())
    assert Inspection(here, "ab" * 32, "vllm", ["serve", "org/model"]).first_process() is None
    assert Inspection(here, "ab" * 32, "python", psutil.Process().cmdline()[1:]).first_process() == psutil.Process()
