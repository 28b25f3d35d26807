"""A simulation of verl's cycle on one GPU. Its workers only hold memory on the stand-in driver, under Ray's titles."""

import os
import subprocess
import sys
import time
from pathlib import Path

from tests.scripted import machine
from tests.scripted.machine import GIB, HIDDEN

FRACTION = "actor_rollout_ref.rollout.gpu_memory_utilization"
MICRO_BATCH = "actor_rollout_ref.actor.ppo_micro_batch_size_per_gpu"
WEIGHTS, OPTIMIZER, ONE_SEQUENCE, LEFT_IN_SLEEP = 3, 6, 2, 1  # GiB


class Worker:
    def __init__(self, actor):
        self.pid = (process := subprocess.Popen([f"ray::{actor}"], executable="cat", stdin=subprocess.PIPE)).pid
        self.process, self.held = process, 0

    def hold(self, size):
        if size - self.held > machine.free():
            return False
        self.held = size
        draft = Path(os.environ["FAKE_NVML_DIR"], "procs", f"{self.pid}.tmp")
        draft.write_text(f"0 {round(size * GIB)}\n")
        draft.replace(draft.with_suffix(""))
        time.sleep(HIDDEN.get("pause", 0))
        return True


def fail(method, *lines):
    print(f"Error executing job with overrides: {sys.argv[1:]}", "Traceback (most recent call last):", sep="\n")
    print('  File "/env/verl/trainer/main_ppo.py", line 1, in main')
    print(f"ray.exceptions.RayTaskError: ray::WorkerDict.actor_rollout_{method}() (pid=1)", *lines, sep="\n")
    sys.exit(1)


def main():
    settings = dict(word.split("=", 1) for word in sys.argv[1:])
    share, activations = float(settings[FRACTION]) * machine.total(), int(settings[MICRO_BATCH]) * ONE_SEQUENCE
    trainer, engine = Worker("WorkerDict"), Worker("vLLMHttpServer")
    trainer.hold(WEIGHTS)
    for step in range(HIDDEN.get("steps", 2)):
        if not engine.hold(share):
            error = "CUDA Error: out of memory at /workspace/csrc/cumem_allocator.cpp:62"
            print(f"(vLLMHttpServer pid={engine.pid}) {error}")
            frame = '  File "/env/vllm/device_allocator/cumem.py", line 1, in wake_up'
            fail("update_weights", frame, f"RuntimeError: {error}")
        engine.hold(LEFT_IN_SLEEP)
        if not trainer.hold(trainer.held + activations):
            fail(
                "update_actor",
                '  File "/env/torch/autograd/graph.py", line 1, in _engine_run_backward',
                f"torch.OutOfMemoryError: CUDA out of memory. Tried to allocate {activations:.2f} GiB. GPU 0 has a "
                f"total capacity of {machine.total():.2f} GiB of which {machine.free():.2f} GiB is free.",
            )
        trainer.hold(WEIGHTS + OPTIMIZER)  # Adam's state appears at the first update
        print(f"step:{step + 1}", flush=True)
