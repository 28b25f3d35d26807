"""Simulated engines, written from the engines' own arithmetic and apart from gpumon's model. Sizes are GiB.

Each has overheads that its log does not show. `start` returns None if the engine serves, else its log and the name of
what ran short.
"""

from dataclasses import dataclass

from tests.diagnose import logs

TOKEN = 128 / 2**20  # of Llama 8B
SLOT, CELL, DRAFT, DRAFT_CELL = 153_944_064 / 2**30, 64 / 2**20, 5.527, 4 / 2**20  # of Qwen 27B


def _command(program, flags):
    return " ".join([program, *(flag if value is True else f"{flag} {value}" for flag, value in flags.items())])


def _settings(flags):
    return {flag[2:].replace("-", "_"): value for flag, value in flags.items()}


def _oom(total, free, request, others):
    own = total - free - others
    holders = f"Including non-PyTorch memory, this process has {own:.2f} GiB memory in use."
    return logs.oom(request, total, max(free, 0), holders, allocated=own - 0.6)


@dataclass(frozen=True)
class Vllm:
    """0.12, where graphs lie outside the budget."""

    total: float
    others: float
    weights: float
    non_torch: float
    forward: float  # the peak of 2,048 tokens
    sampler: float  # the peak of 256 requests
    graphs: float  # of all sizes up to 512
    warm_up: float  # how much more than its profiled peak the sampler takes once the cache exists
    logprobs: float  # for 2,048 tokens of a request that comes later

    FRACTION = "--gpu-memory-utilization"
    FRUGAL = (("--max-model-len", 4096), ("--max-num-seqs", 32), ("--max-num-batched-tokens", 1024))

    @classmethod
    def drawn(cls, chance):
        total = chance.choice([15.92, 23.56, 44.39, 79.19])
        engine = cls(
            total,
            others=chance.choice([0, 0, 0, 1.3, 0.2 * total]),
            weights=chance.uniform(0.15, 0.85) * total,
            non_torch=chance.uniform(0.05, 0.8),
            forward=chance.uniform(0.15, 0.9),
            sampler=chance.uniform(0.6, 1.5),
            graphs=chance.choice([0.3, 0.5, 0.8, 0.05 * total]),
            warm_up=chance.uniform(1.0, 1.6),
            logprobs=chance.choice([0, 0, 0, chance.uniform(1, 2.5)]),
        )
        large = total > 70
        return engine, {
            cls.FRACTION: chance.choice([0.4, 0.6, 0.8, 0.9, 0.9, 0.95, 0.98]),
            "--max-model-len": chance.choice([4096, 32768, 131072]),
            "--max-num-seqs": 1024 if large else 256,
            "--max-num-batched-tokens": 8192 if large else 2048,
        }

    def command(self, flags):
        return _command("vllm serve m", flags)

    def start(self, flags):
        lines = [*logs.vllm_start("0.12.0", **_settings(flags))]
        length, sequences, batch = (flags[f"--max-{name}"] for name in ("model-len", "num-seqs", "num-batched-tokens"))
        free, budget = self.total - self.others - 0.45, flags[self.FRACTION] * self.total
        if free < budget:
            return [*lines, logs.free_check(round(free, 2), self.total, flags[self.FRACTION])], "free"

        def crash(function, request, left):
            return [*lines, logs.frame(function), _oom(self.total, min(left, 0.9 * request), request, self.others)]

        weights = self.weights - flags.get("--cpu-offload-gb", 0)
        sampler = self.sampler * sequences / 256
        peak = max(self.forward * batch / 2048, sampler)
        lines.append(logs.loaded(round(weights, 2)))
        free -= weights + self.non_torch
        if free < peak:
            site = "_dummy_sampler_run" if peak == sampler else "_dummy_run"
            lines.append(logs.frame("profile_run"))
            return crash(site, peak / 4, free % (peak / 4)), "peak"
        cache = budget - weights - self.non_torch - peak
        lines.append(logs.available(round(cache, 2)))
        if cache <= 0:
            return [*lines, logs.NO_KV], "budget"
        token = TOKEN / (2 if "--kv-cache-dtype" in flags else 1)
        tokens = int(cache / token) // 16 * 16
        if length > tokens:
            return [*lines, logs.too_long(length, round(length * token, 2), round(cache, 2), tokens)], "cache"
        lines.append(f"GPU KV cache size: {tokens:,} tokens")
        lines.append(f"Maximum concurrency for {length:,} tokens per request: {tokens / length:.2f}x")
        free -= cache
        if not flags.get("--enforce-eager"):
            graphs = self.graphs * (
                0.1 + 0.9 * min(2 * sequences, flags.get("--max-cudagraph-capture-size", 512)) / 512
            )
            if free < graphs:
                return crash("capture_model", 0.05, 0.02), "headroom"
            lines.append(f"Graph capturing finished in 9 secs, took {graphs:.2f} GiB")
            free -= graphs
        if free < (second := sampler * self.warm_up):
            lines.append(logs.frame("compile_or_warm_up_model"))
            return crash("_dummy_sampler_run", second / 4, free % (second / 4)), "headroom"
        lines.append(logs.READY)
        if free < (asked := self.logprobs * batch / 2048):
            lines.append("EngineCore encountered a fatal error.")
            return crash("_get_prompt_logprobs_dict", asked / 2, free % (asked / 2)), "headroom"
        return None


@dataclass(frozen=True)
class Sglang:
    """0.5.10, with a dense model."""

    total: float
    others: float
    weights: float
    graphs: float  # of batches up to 160
    activations: float  # of a chunk of 8,192 tokens

    FRACTION = "--mem-fraction-static"
    FRUGAL = (("--chunked-prefill-size", 2048), ("--cuda-graph-max-bs", 16))

    @classmethod
    def drawn(cls, chance):
        total = chance.choice([23.56, 44.39, 79.19, 139.8])
        engine = cls(
            total,
            others=chance.choice([0, 0, 0, 1.3]),
            weights=chance.uniform(0.15, 0.88) * total,
            graphs=chance.uniform(0.3, 0.3 + 0.04 * total),
            activations=chance.uniform(0.6, 1.5 + 0.05 * total),
        )
        return engine, {
            cls.FRACTION: chance.choice([0.3, 0.6, 0.8, 0.9, 0.95, 0.98]),
            "--chunked-prefill-size": 8192 if total > 60 else 4096,
            "--cuda-graph-max-bs": 160,
        }

    def command(self, flags):
        return _command("sglang serve --model-path m", flags)

    def start(self, flags):
        before = self.total - self.others - 0.5
        lines = [logs.sglang_start(**_settings(flags)), *logs.sglang_load(before, self.weights)]
        pool = flags[self.FRACTION] * before - self.weights
        if pool < 512 * TOKEN:
            return [*lines, logs.CRASHED, logs.NO_POOL], "budget"
        free = before - self.weights - pool - 0.4
        lines += logs.sglang_pool(int(pool / TOKEN), pool, free + 0.4)
        lines.append(f"Capture cuda graph begin. This can take up to several minutes. avail mem={max(free, 0):.2f} GB")
        graphs = self.graphs * (0.15 + 0.85 * flags["--cuda-graph-max-bs"] / 160)
        if free < graphs:
            frame = logs.frame("capture", "sglang/srt/model_executor/cuda_graph_runner.py")
            return [*lines, logs.CRASHED, frame, _oom(self.total, 0.03, 0.1, self.others)], "headroom"
        free -= graphs
        lines.append(f"Capture cuda graph end. Time elapsed: 9 s. mem usage={graphs:.2f} GB. avail mem={free:.2f} GB.")
        lines += logs.sglang_ready(int(pool / TOKEN), free=round(free, 2))
        if free < (asked := self.activations * flags["--chunked-prefill-size"] / 8192):
            frame = logs.frame("run_batch", "sglang/srt/managers/scheduler.py")
            return [
                *lines,
                logs.CRASHED,
                frame,
                _oom(self.total, free % (asked / 4), asked / 4, self.others),
            ], "headroom"
        return None


def hybrid_failure(start, weights, fraction, requests, slots=None):
    """Where SGLang 0.5.10 fails on Qwen 27B with four draft tokens, if it does."""
    budget = fraction * start - weights - requests * 4 * SLOT
    slots = slots or int(budget * 0.9 / 1.9 / SLOT)
    kv, running = budget - slots * SLOT, min(requests, slots // 4)
    if kv <= 0 or running <= 0:
        return "pools"
    free = start - weights - kv - (slots + 1 + (running + 1) * 4) * SLOT
    return "draft" if free < DRAFT + kv / CELL * DRAFT_CELL else None
