"""Writes the reconstructions in this folder: `python recordings/reconstruct.py`.

None of them ran on a GPU. The memory figures are from public failure reports, the lines are written in the shapes of
the release named, and the times and samples are made up to match.
"""

import math
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

import msgspec

from gpumon import __version__, records
from gpumon.units import GIB

_BEGAN = datetime(2026, 5, 1, 10, 0, 0)
_PID = 4200

QWEN_27B = {
    "architectures": ["Qwen3_5ForConditionalGeneration"],
    "model_type": "qwen3_5",
    "tie_word_embeddings": False,
    "text_config": {
        "model_type": "qwen3_5_text",
        "dtype": "bfloat16",
        "num_hidden_layers": 64,
        "full_attention_interval": 4,
        "hidden_size": 5120,
        "intermediate_size": 17408,
        "vocab_size": 248320,
        "num_attention_heads": 24,
        "attn_output_gate": True,
        "num_key_value_heads": 4,
        "head_dim": 256,
        "linear_num_key_heads": 16,
        "linear_num_value_heads": 48,
        "linear_key_head_dim": 128,
        "linear_value_head_dim": 128,
        "linear_conv_kernel_dim": 4,
        "mamba_ssm_dtype": "float32",
        "mtp_num_hidden_layers": 1,
    },
}


class Script:
    """One made-up run on identical GPUs, each with one worker."""

    def __init__(
        self,
        command: str,
        gpu: str,
        total: float,
        *,
        gpus: int = 1,
        others: float = 0,
        wsl: bool = False,
        neighbour: str = "",
    ):
        """`others` GiB are held by a process named `neighbour`, or by none that the driver lists."""
        self.neighbour = neighbour
        self.is_vllm = command.startswith("vllm")
        self.t, self.lines, self.level, self.gpus, self.others, self.wsl = 0.0, 0, 0.0, gpus, others, wsl
        cards = tuple(records.Gpu(index, gpu, total=int(total * GIB)) for index in range(gpus))
        self.records: list[records.Record] = [records.Machine(0.0, cards, host_total=256 * GIB, wsl=wsl)]
        self._sample()
        self.records.append(records.Started(0.0, tuple(command.split()), pid=_PID))

    def setup(self, **known: Any) -> None:
        self.records.append(records.Setup(self.t, **known))

    def hold(self, level: float, seconds: float) -> None:
        """Moves evenly to this many GiB."""
        start, steps = self.level, math.ceil(seconds * 2)
        for step in range(1, steps + 1):
            self.t, self.level = round(self.t + seconds / steps, 2), start + (level - start) * step / steps
            self._sample()

    def wait(self, seconds: float) -> None:
        self.hold(self.level, seconds)

    def log(self, message: str, level: str = "INFO", process: str = "EngineCore_DP0") -> None:
        now = _BEGAN + timedelta(seconds=self.t)
        pid = _PID if process == "APIServer" else _PID + 1
        vllm = f"({process} pid={pid}) {level} {now:%m-%d %H:%M:%S} [core.py:1] "
        self.raw((vllm if self.is_vllm else f"[{now:%Y-%m-%d %H:%M:%S}] ") + message)

    def raw(self, text: str) -> None:
        self.lines += 1
        self.records.append(records.Line(self.t, self.lines, text, "stderr"))

    def save(self, name: str, note: str, status: int) -> None:
        self.wait(1.5)
        self.hold(0, 0.2)
        self.records.append(records.Exit(self.t, status, oom_kills=0))
        header = records.Header(records.FORMAT, __version__, "reconstruction", note=note)
        lines = (msgspec.json.encode(record) + b"\n" for record in (header, *self.records))
        Path(__file__).with_name(f"{name}.jsonl").write_bytes(b"".join(lines))

    def _sample(self) -> None:
        sizes = [int((self.level + (0.09 * (index * 3 % 8) if self.level else 0)) * GIB) for index in range(self.gpus)]
        last = next((each for each in reversed(self.records) if isinstance(each, records.Memory)), None)
        memory = records.Memory(self.t, tuple(size + int(self.others * GIB) for size in sizes))
        if last is None or last.used != memory.used:
            name = "sglang::scheduler" if not self.is_vllm else "VLLM::Worker" if self.gpus > 1 else "VLLM::EngineCore"
            rows = (
                records.Process(_PID + 1 + index, index, name, "engine", None if self.wsl else size)
                for index, size in enumerate(sizes)
                if size
            )
            beside = [records.Process(3100, 0, self.neighbour, "other", int(self.others * GIB))] * bool(self.neighbour)
            self.records += [memory, records.Processes(self.t, (*beside, *rows))]
        elif self.t - last.t >= 1:
            self.records.append(memory)


def start_vllm(run: Script, version: str, model: str, **arguments: Any) -> None:
    run.wait(6)
    run.log(f"vLLM API server version {version}", process="APIServer")
    run.log(f"non-default args: { {'model_tag': model, 'model': model, **arguments} }", process="APIServer")
    run.wait(7)
    run.log(f"Initializing a V1 LLM engine (v{version}) with config: model='{model}', kv_cache_dtype=auto")
    run.hold(0.45, 1)


def load_vllm(run: Script, model: str, weights: float, seconds: float) -> None:
    run.log(f"Starting to load model {model}...")
    run.hold(run.level + weights, 3)
    run.wait(seconds - 3)
    run.log(f"Model loading took {weights:.4f} GiB memory and {seconds:.6f} seconds")


def profile_vllm(run: Script, peak: float, available: float) -> None:
    loaded = run.level
    run.wait(2)
    run.hold(loaded + peak, 1)
    run.wait(2)
    run.hold(loaded + 0.1, 0.5)
    run.log(f"Available KV cache memory: {available:.2f} GiB")


def fail_vllm(run: Script, frames: list[str], error: str) -> None:
    run.log("EngineCore failed to start.", "ERROR")
    run.log("Traceback (most recent call last):", "ERROR")
    for function in frames:
        run.log(f'  File "/srv/env/vllm/v1/worker/gpu_worker.py", line 1, in {function}', "ERROR")
    run.log(error, "ERROR")
    run.raw("RuntimeError: Engine core initialization failed. See root cause above. Failed core proc(s): {}")


def context_too_long() -> None:
    model = "google/gemma-2-9b"
    run = Script(f"vllm serve {model}", "NVIDIA L4", 22.03)
    start_vllm(run, "0.10.2", model)
    load_vllm(run, model, 17.22, 24)
    profile_vllm(run, 0.9, 1.64)
    error = (
        "ValueError: To serve at least one request with the models's max seq len (8192), (2.63 GiB KV cache is needed, "
        "which is larger than the available KV cache memory (1.64 GiB). Based on the available memory, the estimated "
        "maximum model length is 5088. Try increasing `gpu_memory_utilization` or decreasing `max_model_len`."
    )
    fail_vllm(run, ["_initialize_kv_caches"], error)
    run.save("vllm-context-too-long", "The error's figures are reported; the card and the weights are assumed.", 1)


def free_below_request() -> None:
    model = "/models/coder-25b-nvfp4"
    run = Script(
        f"vllm serve {model} --gpu-memory-utilization 0.92", "NVIDIA GeForce RTX 5080", 15.92, others=0.92, wsl=True
    )
    start_vllm(run, "0.12.0", model, gpu_memory_utilization=0.92)
    error = (
        "ValueError: Free memory on device (14.55/15.92 GiB) on startup is less than desired GPU memory utilization "
        "(0.92, 14.65 GiB). Decrease GPU memory utilization or reduce GPU memory used by other processes."
    )
    fail_vllm(run, ["init_device"], error)
    run.save("vllm-free-below-request", "A 16 GB card under WSL2, with a desktop on it.", 1)


def negative_kv() -> None:
    model = "/models/coder-25b-nvfp4"
    flags = "--gpu-memory-utilization 0.95 --max-model-len 2048 --max-num-seqs 1 --enforce-eager"
    run = Script(f"vllm serve {model} {flags}", "NVIDIA GeForce RTX 5080", 15.92, others=0.2)
    start_vllm(
        run, "0.12.0", model, gpu_memory_utilization=0.95, max_model_len=2048, max_num_seqs=1, enforce_eager=True
    )
    load_vllm(run, model, 14.0, 40)
    profile_vllm(run, 1.2, -1.09)
    error = "ValueError: No available memory for the cache blocks. Try increasing `gpu_memory_utilization`."
    fail_vllm(run, ["_initialize_kv_caches"], error)
    run.save("vllm-negative-kv", "14 GiB of weights on a 16 GB card.", 1)


def warmup_oom() -> None:
    model = "/models/chat-32b-awq"
    flags = "--gpu-memory-utilization 0.95 --max-num-seqs 1024 --max-model-len 8192"
    run = Script(f"vllm serve {model} {flags}", "NVIDIA L40S", 44.39)
    start_vllm(run, "0.10.2", model, gpu_memory_utilization=0.95, max_num_seqs=1024, max_model_len=8192)
    load_vllm(run, model, 18.14, 21)
    profile_vllm(run, 5.6, 18.33)
    run.log("GPU KV cache size: 75,072 tokens")
    run.log("Maximum concurrency for 8,192 tokens per request: 9.16x")
    run.hold(run.level + 18.33, 1)
    run.wait(2)
    run.raw("Capturing CUDA graphs (mixed prefill-decode, PIECEWISE):   0%|          | 0/67 [00:00<?, ?it/s]")
    run.hold(run.level + 2.9, 14)
    run.log("Graph capturing finished in 14 secs, took 2.90 GiB")
    run.hold(43.6, 2)
    error = (
        "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 1.16 GiB. GPU 0 has a total capacity of "
        "44.39 GiB of which 809.00 MiB is free. Including non-PyTorch memory, this process has 43.60 GiB memory in use."
    )
    fail_vllm(run, ["compile_or_warm_up_model", "_dummy_sampler_run"], error)
    run.save("vllm-warmup-oom", "The sampler's warm-up for 1024 requests, as often reported; all sizes are made up.", 1)


def under_pressure() -> None:
    model = "/models/moe-400b-fp8"
    run = Script(f"vllm serve {model} -tp 8 --gpu-memory-utilization 0.8", "NVIDIA H100 80GB HBM3", 79.19, gpus=8)
    start_vllm(run, "0.12.0", model, tensor_parallel_size=8, gpu_memory_utilization=0.8)
    load_vllm(run, model, 48.8, 45)
    profile_vllm(run, 5.2, 9.25)
    run.log("GPU KV cache size: 404,128 tokens")
    run.log("Maximum concurrency for 131,072 tokens per request: 3.08x")
    run.hold(run.level + 9.25, 1)
    run.raw("Capturing CUDA graphs (mixed prefill-decode, PIECEWISE):   0%|          | 0/51 [00:00<?, ?it/s]")
    run.hold(run.level + 1.9, 22)
    run.log("Graph capturing finished in 22 secs, took 1.90 GiB")
    run.hold(run.level + 3.1, 4)
    run.raw("INFO:     Application startup complete.")
    for step in range(60):
        run.wait(2)
        demand = 1.25 * math.sin(math.pi * step / 64)
        running, waiting = int(96 * min(demand, 1)), int(160 * max(demand - 1, 0))
        run.records.append(
            records.Metrics(run.t, round(min(demand, 0.99), 3), running, waiting, min(max(step - 19, 0), 26))
        )
    run.records.append(records.Signal(run.t, "SIGTERM"))
    run.log("Shutting down FastAPI HTTP server.", process="APIServer")
    run.save("vllm-eight-gpus-pressure", "Eight GPUs whose cache fills under load; all figures are made up.", 0)


def shared_gpu() -> None:
    model = "/models/chat-8b"
    command = f"vllm serve {model} --gpu-memory-utilization 0.7 --max-model-len 32768"
    run = Script(command, "NVIDIA L40S", 44.39, others=5.2, neighbour="python embed.py")
    start_vllm(run, "0.12.0", model, gpu_memory_utilization=0.7, max_model_len=32768)
    load_vllm(run, model, 14.99, 16)
    run.wait(2)
    run.hold(run.level + 3.4, 3)
    run.wait(4)
    run.hold(run.level - 3.3, 0.5)
    run.log("Available KV cache memory: 12.63 GiB")
    run.log("GPU KV cache size: 103,456 tokens")
    run.log("Maximum concurrency for 32,768 tokens per request: 3.16x")
    run.hold(run.level + 12.63, 1)
    run.wait(3)
    run.raw("Capturing CUDA graphs (mixed prefill-decode, PIECEWISE):   0%|          | 0/51 [00:00<?, ?it/s]")
    run.hold(run.level + 2.4, 12)
    run.log("Graph capturing finished in 12 secs, took 2.40 GiB")
    run.wait(2)
    run.raw("INFO:     Application startup complete.")
    preempted = 0
    for step in range(52):
        run.hold(run.level + 0.25 * (step < 8), 2)
        demand = step / 42 + 0.14 * math.sin(step / 2.6)
        load, waiting = min(demand, 0.99), int(70 * max(demand - 1, 0))
        preempted += demand > 1.05
        speed = round(1900 * load**0.5)
        run.records.append(records.Metrics(run.t, round(load, 3), int(48 * load), waiting, preempted, throughput=speed))
        run.records.append(records.Sensors(run.t, (round(97 * load**0.3),)))
    run.wait(2)
    run.records.append(records.Signal(run.t, "SIGTERM"))
    run.save("vllm-shared-gpu", "An engine beside a neighbour, under a rising load; all figures are made up.", 0)


def nextn_state() -> None:
    model = "Qwen/Qwen3.6-27B"
    flags = (
        "--context-length 8192 --mem-fraction-static 0.93 --speculative-algorithm NEXTN "
        "--mamba-scheduler-strategy extra_buffer --disable-cuda-graph"
    )
    run = Script(f"sglang serve --model-path {model} {flags}", "NVIDIA H100 80GB HBM3", 79.19)
    run.setup(model_config=QWEN_27B, engine_version="0.5.10.post1")
    run.wait(3)
    run.log("Max running requests is reset to 48 for speculative decoding.")
    run.log(
        f"server_args=ServerArgs(model_path='{model}', context_length=8192, mem_fraction_static=0.93, tp_size=1, "
        "max_running_requests=48, chunked_prefill_size=8192, speculative_algorithm='EAGLE', speculative_num_steps=3, "
        "speculative_num_draft_tokens=4, mamba_full_memory_ratio=0.9, mamba_scheduler_strategy='extra_buffer', "
        "disable_overlap_schedule=True, disable_cuda_graph=True)"
    )
    run.wait(5)
    run.log("Init torch distributed begin.")
    run.hold(1.21, 2)
    run.log("Init torch distributed ends. elapsed=2.00 s, mem usage=0.06 GB")
    run.log("Load weight begin. avail mem=77.98 GB")
    run.hold(52.26, 5)
    for shard in (5, 10, 15):
        run.wait(8)
        run.raw(f"Loading safetensors checkpoint shards: {shard * 100 // 15:3}% Completed | {shard}/15")
    run.log(
        "Load weight end. elapsed=29.00 s, type=Qwen3_5ForConditionalGeneration, "
        "avail mem=26.93 GB, mem usage=51.05 GB."
    )
    run.wait(4)
    run.log("Scheduler hit an exception: Traceback (most recent call last):")
    run.raw('  File "/srv/env/sglang/srt/model_executor/model_runner_kv_cache_mixin.py", line 1, in init_memory_pool')
    run.raw("RuntimeError: Not enough memory. Please try to increase --mem-fraction-static.")
    run.log("Received sigquit from a child process. It usually means the child failed.")
    run.save("sglang-nextn-state", "A hybrid model with NEXTN on an H100, in the lines of SGLang 0.5.10.", -9)


if __name__ == "__main__":
    for write in (
        context_too_long,
        free_below_request,
        negative_kv,
        warmup_oom,
        under_pressure,
        shared_gpu,
        nextn_state,
    ):
        write()
