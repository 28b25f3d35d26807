"""What the scripted engines share. They are simulations: real processes that hold memory on the stand-in driver.

They import nothing from gpumon. What a real engine would measure, they are told in $SCRIPTED, which gpumon never reads.
"""

import json
import os
import signal
import sys
import time
from pathlib import Path

GIB = 1 << 30
HIDDEN = json.loads(os.environ.get("SCRIPTED", "{}"))
_DRIVER = Path(os.environ["FAKE_NVML_DIR"])


def note_launch():
    with Path(os.environ["SCRIPTED_LAUNCHES"]).open("a") as file:
        print(json.dumps({"pid": os.getpid(), "argv": sys.argv[1:], "free": free()}), file=file)


def total():
    size, reserved = (_DRIVER / "gpus").read_text().split()[:2]
    return (int(size) - int(reserved)) / GIB


def free():
    used = 0
    for path in (_DRIVER / "procs").glob("*[0-9]"):
        lines = path.read_text().splitlines()
        if "foreign" in lines or _alive(path.name):
            used += sum(int(line.split()[1]) for line in lines if line.startswith("0 "))
    return total() - used / GIB


def _alive(pid):
    try:
        return Path("/proc", pid, "stat").read_text().rpartition(") ")[2][0] != "Z"
    except OSError:
        return False


class OutOfMemoryError(Exception):
    pass


class Memory:
    """This process's share of GPU 0, in GiB."""

    def __init__(self):
        self.held = 0

    def take(self, size, pieces=1):
        """A real engine allocates piecemeal, so its error names only the piece that failed."""
        for _ in range(pieces):
            if size / pieces > (left := free()):
                raise OutOfMemoryError(
                    f"torch.OutOfMemoryError: CUDA out of memory. Tried to allocate {size / pieces * 1024:.2f} MiB. "
                    f"GPU 0 has a total capacity of {total():.2f} GiB of which {left * 1024:.2f} MiB is free. "
                    f"Including non-PyTorch memory, this process has {self.held:.2f} GiB memory in use. Of the "
                    f"allocated memory {self.held - 0.6:.2f} GiB is allocated by PyTorch, and 61.20 MiB is reserved "
                    "by PyTorch but unallocated."
                )
            self.held += size / pieces
            draft = _DRIVER / "procs" / f"{os.getpid()}.tmp"
            draft.write_text(f"0 {round(self.held * GIB)}\n")
            draft.replace(draft.with_suffix(""))


def model_shape(folder):
    """The model's config, and the GiB that a token takes in a 16-bit cache."""
    config = HIDDEN.get("config") or json.loads(Path(folder, "config.json").read_text())
    head = config["hidden_size"] // config["num_attention_heads"]
    return config, 2 * config["num_hidden_layers"] * config["num_key_value_heads"] * head * 2 / GIB


def pause_while_loading():
    while HIDDEN.get("hold_loading") and not Path(HIDDEN["hold_loading"]).exists():
        time.sleep(0.02)


def run_worker(work):
    """Forks the process that holds the GPU. Returns its pid, and whether it got ready."""
    reader, writer = os.pipe()
    if pid := os.fork():
        os.close(writer)
        return pid, bool(os.read(reader, 1))
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    if work():
        os.write(writer, b"1")
    else:
        os.close(writer)
        if not HIDDEN.get("worker_lingers"):
            os._exit(1)
    while True:
        signal.pause()
