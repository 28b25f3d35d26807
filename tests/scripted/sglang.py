"""A simulation of `sglang serve` 0.5.10 on one GPU: its log lines, and its arithmetic for the pool."""

import argparse
import os
import signal
import sys
import time

from tests.scripted import machine
from tests.scripted.machine import HIDDEN

CONTEXT = 0.5  # GiB; CUDA's own


def log(text):
    print(f"[{time.strftime('%Y-%m-%d %H:%M:%S')}] {text}", file=sys.stderr, flush=True)


def parse():
    parser = argparse.ArgumentParser(prog="sglang")
    parser.add_argument("subcommand", choices=["serve"])
    parser.add_argument("--model-path", required=True)
    parser.add_argument("--mem-fraction-static", type=float, default=0.85)
    parser.add_argument("--max-total-tokens", type=int)
    parser.add_argument("--max-running-requests", type=int)
    parser.add_argument("--context-length", type=int)
    parser.add_argument("--chunked-prefill-size", type=int, default=2048)
    parser.add_argument("--cuda-graph-max-bs", type=int, default=24)
    parser.add_argument("--disable-cuda-graph", action="store_true")
    parser.add_argument("--kv-cache-dtype", choices=["auto", "fp8_e4m3", "fp8_e5m2"], default="auto")
    args = parser.parse_args()
    del args.subcommand
    return args


class Scheduler:
    def __init__(self, args):
        self.args = args
        self.memory = machine.Memory()
        self.config, self.token = machine.model_shape(args.model_path)
        self.token /= 1 if args.kv_cache_dtype == "auto" else 2

    def start(self):
        try:
            self.capture(self.make_pool(self.load()))
        except (RuntimeError, machine.OutOfMemoryError) as error:
            frame = '  File "/sgl-workspace/sglang/python/sglang/srt/managers/scheduler.py", line 1, in run_scheduler'
            log(f"Scheduler hit an exception: Traceback (most recent call last):\n{frame}\n{error}\n")
            return False
        return True

    def load(self):
        log("Init torch distributed begin.")
        self.memory.take(CONTEXT)
        log("Init torch distributed ends. elapsed=0.01 s, mem usage=0.00 GB")
        before, weights = machine.free(), HIDDEN.get("weights", 15)
        log(f"Load weight begin. avail mem={before:.2f} GB")
        self.memory.take(weights, pieces=64)
        log(
            f"Load weight end. elapsed=0.02 s, type=LlamaForCausalLM, avail mem={machine.free():.2f} GB, "
            f"mem usage={weights:.2f} GB."
        )
        return before

    def make_pool(self, before):
        fraction = self.args.mem_fraction_static
        tokens = int((machine.free() - before * (1 - fraction)) / self.token)
        if tokens <= 0:
            raise RuntimeError(
                "RuntimeError: Not enough memory. Please try to increase --mem-fraction-static. "
                f"Current value: mem_fraction_static={fraction}"
            )
        tokens = min(tokens, self.args.max_total_tokens or tokens)
        size = tokens * self.token
        self.memory.take(size)
        log(f"KV Cache is allocated. #tokens: {tokens}, K size: {size / 2:.2f} GB, V size: {size / 2:.2f} GB")
        log(f"Memory pool end. avail mem={machine.free():.2f} GB")
        return tokens

    def capture(self, tokens):
        args = self.args
        self.memory.take(HIDDEN.get("workspace", 0.38))
        if not args.disable_cuda_graph:
            graphs = HIDDEN.get("graphs", 0.5) * (0.5 + args.cuda_graph_max_bs / 48)
            log(f"Capture cuda graph begin. This can take up to several minutes. avail mem={machine.free():.2f} GB")
            try:
                self.memory.take(graphs, pieces=8)
            except machine.OutOfMemoryError as error:
                cause = str(error).partition(": ")[2]
                raise RuntimeError(f"Exception: Capture cuda graph failed: {cause}\nPossible solutions:") from None
            log(
                f"Capture cuda graph end. Time elapsed: 0.01 s. mem usage={graphs:.2f} GB. "
                f"avail mem={machine.free():.2f} GB."
            )
        log(
            f"max_total_num_tokens={tokens}, chunked_prefill_size={args.chunked_prefill_size}, "
            f"max_prefill_tokens=16384, max_running_requests={args.max_running_requests or 2048}, "
            f"context_len={args.context_length or self.config['max_position_embeddings']}, "
            f"available_gpu_mem={machine.free():.2f} GB"
        )


def main():
    machine.note_launch()
    args = parse()
    settings = {**vars(args), "device": "cuda", "tp_size": 1, "speculative_algorithm": None}
    log(f"server_args=ServerArgs({', '.join(f'{name}={value!r}' for name, value in settings.items())})")
    worker, ready = machine.run_worker(Scheduler(args).start)

    def stop(*_):
        os.kill(worker, signal.SIGKILL)
        os.waitpid(worker, 0)
        if ready:
            os._exit(0)
        os.kill(os.getpid(), signal.SIGKILL)

    if not ready:
        log("Received sigquit from a child process. It usually means the child failed.")
        stop()
    signal.signal(signal.SIGTERM, stop)
    log("INFO:     Uvicorn running on http://127.0.0.1:30000 (Press CTRL+C to quit)")
    log("The server is fired up and ready to roll!")
    while True:
        signal.pause()
