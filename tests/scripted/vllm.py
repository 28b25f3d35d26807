"""A simulation of `vllm serve` 0.12.0 on one GPU: its log lines, and its arithmetic for the KV cache."""

import argparse
import math
import os
import signal
import sys
import time

from tests.scripted import machine
from tests.scripted.machine import HIDDEN

BLOCK = 16
CONTEXT = 0.5  # GiB; CUDA's own


def log(process, place, text, level="INFO"):
    for line in text.splitlines():
        print(f"({process} pid={os.getpid()}) {level} {time.strftime('%m-%d %H:%M:%S')} [{place}] {line}", flush=True)


def core(place, text, level="INFO"):
    log("EngineCore_DP0", place, text, level)


def parser():
    parser = argparse.ArgumentParser(prog="vllm")
    parser.add_argument("subcommand", choices=["serve"])
    parser.add_argument("model")
    parser.add_argument("--gpu-memory-utilization", type=float, default=0.9)
    parser.add_argument("--max-model-len", type=int)
    parser.add_argument("--max-num-seqs", type=int, default=256)
    parser.add_argument("--max-num-batched-tokens", type=int, default=2048)
    parser.add_argument("--max-cudagraph-capture-size", type=int, default=512)
    parser.add_argument("--kv-cache-dtype", choices=["auto", "fp8", "fp8_e4m3", "fp8_e5m2"], default="auto")
    parser.add_argument("--cpu-offload-gb", type=float, default=0)
    parser.add_argument("--enforce-eager", action="store_true")
    parser.add_argument("--api-key")
    return parser


class Engine:
    def __init__(self, args):
        self.args = args
        self.memory = machine.Memory()
        config, self.token = machine.model_shape(args.model)
        self.token /= 1 if args.kv_cache_dtype == "auto" else 2
        self.length = args.max_model_len or config["max_position_embeddings"]
        self.frame = "init_device"

    def start(self):
        args = self.args
        core(
            "core.py:93",
            f"Initializing a V1 LLM engine (v0.12.0) with config: model='{args.model}', speculative_config=None, "
            f"dtype=torch.bfloat16, max_seq_len={self.length}, tensor_parallel_size=1, pipeline_parallel_size=1, "
            f"quantization=None, enforce_eager={args.enforce_eager}, kv_cache_dtype={args.kv_cache_dtype}, seed=0",
        )
        try:
            self.warm_up(self.size_cache(self.load(self.check_free())))
        except (ValueError, machine.OutOfMemoryError) as error:
            text = f"ValueError: {error}" if isinstance(error, ValueError) else error
            frame = f'  File "/usr/lib/python3/dist-packages/vllm/v1/worker/gpu_worker.py", line 1, in {self.frame}'
            trace = f"Traceback (most recent call last):\n{frame}\n{text}"
            core("core.py:843", f"EngineCore failed to start.\n{trace}", "ERROR")
            return False
        return True

    def check_free(self):
        self.memory.take(CONTEXT)
        total, free, share = machine.total(), machine.free(), self.args.gpu_memory_utilization
        if free < total * share:
            raise ValueError(
                f"Free memory on device ({free:.2f}/{total:.2f} GiB) on startup is less than desired GPU memory "
                f"utilization ({share}, {total * share:.2f} GiB). Decrease GPU memory utilization or reduce GPU "
                "memory used by other processes."
            )
        return total * share

    def load(self, budget):
        self.frame = "load_model"
        core("gpu_model_runner.py:3467", f"Starting to load model {self.args.model}...")
        machine.pause_while_loading()
        if "not_memory" in HIDDEN:
            raise ValueError(HIDDEN["not_memory"])
        weights = HIDDEN.get("weights", 15) - self.args.cpu_offload_gb
        self.memory.take(weights, pieces=64)
        core("gpu_model_runner.py:3549", f"Model loading took {weights:.4f} GiB memory and 0.021 seconds")
        return budget - weights

    def size_cache(self, room):
        self.frame = "determine_available_memory"
        non_torch = HIDDEN.get("non_torch", 0.13)
        activations = HIDDEN.get("activations", 1.17) * (0.5 + self.args.max_num_batched_tokens / 4096)
        self.memory.take(non_torch)
        available = room - non_torch - activations
        core("gpu_worker.py:359", f"Available KV cache memory: {available:.2f} GiB")
        if available <= 0:
            raise ValueError(
                "No available memory for the cache blocks. Try increasing `gpu_memory_utilization` when "
                "initializing the engine."
            )
        blocks, needed = int(available / (self.token * BLOCK)), math.ceil(self.length / BLOCK)
        if needed > blocks:
            raise ValueError(
                f"To serve at least one request with the models's max seq len ({self.length}), "
                f"({needed * BLOCK * self.token:.2f} GiB KV cache is needed, which is larger than the available KV "
                f"cache memory ({available:.2f} GiB). Based on the available memory, the estimated maximum model "
                f"length is {blocks * BLOCK}. Try increasing `gpu_memory_utilization` or decreasing `max_model_len` "
                "when initializing the engine."
            )
        core("kv_cache_utils.py:1286", f"GPU KV cache size: {blocks * BLOCK:,} tokens")
        core(
            "kv_cache_utils.py:1291",
            f"Maximum concurrency for {self.length:,} tokens per request: {blocks / needed:.2f}x",
        )
        self.memory.take(blocks * BLOCK * self.token)
        return activations

    def warm_up(self, activations):
        args = self.args
        self.frame = "compile_or_warm_up_model"
        if not args.enforce_eager:
            graphs = HIDDEN.get("graphs", 0.4) * min(2 * args.max_num_seqs, args.max_cudagraph_capture_size) / 512
            print("Capturing CUDA graphs (decode, FULL):   0%|   | 0/35 [00:00<?, ?it/s]", file=sys.stderr, flush=True)
            self.memory.take(graphs, pieces=8)
            core("gpu_model_runner.py:4466", f"Graph capturing finished in 1 secs, took {graphs:.2f} GiB")
        self.memory.take(activations + HIDDEN.get("sampler", 0) * args.max_num_seqs / 256, pieces=4)
        core("core.py:254", "init engine (profile, create kv cache, warmup model) took 0.05 seconds")


def main():
    machine.note_launch()
    args = parser().parse_args()
    given = {name: value for name, value in vars(args).items() if value != parser().get_default(name)}
    del given["subcommand"]
    engine = Engine(args)
    log("APIServer", "api_server.py:1772", "vLLM API server version 0.12.0")
    log("APIServer", "utils.py:253", f"non-default args: {given}")
    log("APIServer", "model.py:1750", f"Using max model len {engine.length}")
    log(
        "APIServer",
        "scheduler.py:228",
        f"Chunked prefill is enabled with max_num_batched_tokens={args.max_num_batched_tokens}.",
    )
    worker, ready = machine.run_worker(engine.start)
    if not ready:
        time.sleep(HIDDEN.get("hangs", 0))
        sys.exit("RuntimeError: Engine core initialization failed. See root cause above. Failed core proc(s): {}")

    def stop(*_):
        log("APIServer", "launcher.py:110", "Shutting down FastAPI HTTP server.")
        os.kill(worker, signal.SIGTERM)
        os.waitpid(worker, 0)
        os._exit(0)

    signal.signal(signal.SIGTERM, stop)
    signal.signal(signal.SIGINT, stop)
    log("APIServer", "api_server.py:1847", "Starting vLLM API server 0 on http://127.0.0.1:8000")
    print("INFO:     Application startup complete.", file=sys.stderr, flush=True)
    while True:
        signal.pause()
