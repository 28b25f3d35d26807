"""What SGLang's events and tracebacks mean."""

from __future__ import annotations

from math import prod
from typing import TYPE_CHECKING

from msgspec.structs import replace

from gpumon.engines.dialect import Dialect
from gpumon.engines.figures import count
from gpumon.engines.sglang.pools import replicas
from gpumon.engines.sglang.reading import read
from gpumon.engines.sglang.settings import LATE_KEYS
from gpumon.engines.sizing import Flags

if TYPE_CHECKING:
    from gpumon.decode.event import Event
    from gpumon.run.launch import Launch

_WARM_UP_BATCHES = 8


def _interpret(event: Event, launch: Launch) -> Event:
    # No line says "draft": it is the second model that a rank loads.
    if event.name == "weights_begin" and launch.times_heard(event):
        return replace(event, phase="draft")
    if event.name == "weights_end" and not launch.times_heard(event) and _draft_loads_next(launch):
        return replace(event, phase="weights")
    # The server sends itself a request before it says that it is ready, and that request can still fail.
    warming_up = not launch.ready and launch.saw("listening") and launch.times_heard(event) < _WARM_UP_BATCHES
    if event.name == "stats" and warming_up:
        return replace(event, kind="info")
    return event


def _draft_loads_next(launch: Launch) -> bool:
    dump = launch.value("arguments", "settings") or {}
    return bool(dump.keys() & LATE_KEYS) and dump.get("speculative_algorithm") not in (None, "NGRAM")


def _gpus(flags: Flags) -> slice:
    first, step = count(flags, "--base-gpu-id") or 0, count(flags, "--gpu-id-step") or 1
    ranks = prod(count(flags, f"--{axis}-size") or 1 for axis in ("tp", "pp", "dp")) // replicas(flags)
    return slice(first, first + max(ranks, 1) * step, step)


def _is_embedded(launch: Launch) -> bool:
    dumps = [event.node for event in launch.named("arguments")]  # Engine() prints its settings twice
    return len(dumps) > len(set(dumps)) and not launch.saw("listening")


SGLANG = Dialect(
    name="sglang",
    title="SGLang",
    signature=r"/sglang/|^(DP\d+ )?TP\d+\b",
    phase_clues=(
        ("graphs", r":(init_\w*graphs|capture|capture_one_\w+|_capture\w*)$|^graphs_failed$"),
        ("kv_cache", r":(init_memory_pool|alloc_memory_pool|_create_buffers|_init_pools)$"),
        ("warmup", r":(init_attention_backends?|kernel_warmup|_flashinfer_autotune|init_cublas)$"),
        ("serving", r":(event_loop\w*|run_batch|forward_batch_generation|forward_thread_func_?)$"),
        ("draft", r":(maybe_)?init_draft_worker$|/speculative/\w+\.py:__init__$"),
        ("weights", r":(load_model|create_weights|load_weights)$"),
        ("start", r":init_torch_distributed$"),
    ),
    gpus=_gpus,
    interpret=_interpret,
    is_embedded=_is_embedded,
    read=read,
)
