"""Made-up runs, as records. The log lines follow vLLM's wording."""

import math

from msgspec.structs import replace

from gpumon.records import Exit, Gpu, Line, Machine, Memory, Metrics, Process, Processes, Sensors, Started
from gpumon.units import GIB

COMMAND = ("vllm", "serve", "acme/Chat-8B", "--max-model-len", "32768")
TOO_LONG = (
    "ValueError: To serve at least one request with the models's max seq len (32768), (4.00 GiB KV cache is needed, "
    "which is larger than the available KV cache memory (2.50 GiB). Based on the available memory, the estimated "
    "maximum model length is 20480. Try increasing `gpu_memory_utilization` or decreasing `max_model_len` when "
    "initializing the engine."
)


class Story:
    """Each method adds to `records`, moves the clock on, and returns the story."""

    def __init__(self, gpus=1, **machine):
        self.neighbour = 0.5
        cards = tuple(Gpu(index, "NVIDIA L4", total=22 * GIB) for index in range(gpus))
        self.records = [Machine(0.0, cards, **machine)]
        self.t = 0.0
        self._gpus = gpus
        self._lines = 0
        self._used = 0.0

    def print(self, text):
        self._lines += 1
        self.records.append(Line(self.t, self._lines, text))
        return self

    def say(self, message, level="INFO"):
        stamp = f"10:{int(self.t) // 60 % 60:02}:{int(self.t) % 60:02}"
        return self.print(f"(EngineCore pid=4200) {level} 05-01 {stamp} [core.py:1] {message}")

    def hold(self, gib, seconds=1):
        """The engine's memory moves evenly to `gib`. A neighbour holds a little, and most on GPU 5."""
        before, self._used = self._used, gib
        for second in range(1, seconds + 1):
            own = int((before + (gib - before) * second / seconds) * GIB)
            others = [int((self.neighbour + (gpu == 5)) * GIB) for gpu in range(self._gpus)]
            rows = [Process(900 + gpu, gpu, "trainer.py", "other", size) for gpu, size in enumerate(others)]
            rows += [Process(4200 + gpu, gpu, "VLLM::Worker", "engine", own) for gpu in range(self._gpus) if own]
            self.records += [Memory(self.t, tuple(own + size for size in others)), Processes(self.t, tuple(rows))]
            self.t += 1
        return self

    def beside(self, gib):
        """From now on the neighbour holds this much."""
        self.neighbour = gib
        return self.hold(self._used)

    def sleeps(self, seconds=20):
        self.records.append(Metrics(self.t, 0, 0, 0, asleep=True))
        self.hold(1.4).hold(1.4, seconds).hold(18.9)
        self.records.append(Metrics(self.t, 0, 0, 0, asleep=False))
        return self.hold(18.9, 10)

    def attached(self):
        """The same run, had gpumon only come now: the log is there, but no samples."""
        machine, *rest = self.records
        lines = [replace(each, t=each.t - self.t) for each in rest if isinstance(each, Line)]
        self.records, self.t = [Started(-self.t, COMMAND, pid=4100, attached=True), machine, *lines], 0.0
        return self.hold(self._used)

    def loads(self):
        self.records.append(Started(self.t, COMMAND, pid=4100))
        self.say("vLLM API server version 0.12.0").hold(0, 4)
        self.say("non-default args: {'model': 'acme/Chat-8B', 'max_model_len': 32768}").hold(0.4, 4)
        self.say("Starting to load model acme/Chat-8B...").hold(15.4, 20)
        self.say("Model loading took 15.00 GiB memory and 20.0 seconds").hold(17.3, 3).hold(15.6, 3)
        return self.say("Available KV cache memory: 2.50 GiB").hold(15.6, 2)

    def fails(self):
        self.say("EngineCore failed to start.", "ERROR").say(TOO_LONG, "ERROR").hold(15.6).hold(0)
        self.records.append(Exit(self.t, 1))
        return self

    def serves(self, seconds=60):
        self.say("GPU KV cache size: 40,960 tokens").hold(18.1).hold(18.1, 2)
        self.say("Capturing CUDA graphs (decode, FULL):   0%|          | 0/35 [00:00<?, ?it/s]").hold(18.9, 9)
        self.say("Graph capturing finished in 9 secs, took 0.80 GiB").hold(18.9, 2)
        self.say("Starting vLLM API server 0 on http://127.0.0.1:8000").print("INFO:     Application startup complete.")
        return self.works(seconds)

    def works(self, seconds):
        preempted = 0
        for second in range(seconds):
            demand = 1.25 * math.sin(second / seconds * 2.6) ** 2
            preempted += demand > 1.2
            waiting = int(max(demand - 1, 0) * 40)
            load = min(demand, 1.0)
            self.records.append(Metrics(self.t, load, int(load * 32), waiting, preempted, throughput=load * 1500))
            self.records.append(Sensors(self.t, (round(load * 96),) * self._gpus))
            self.hold(18.9)
        return self
