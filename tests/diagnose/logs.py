"""Short logs in the engines' shapes, and the runs that they fold into."""

import shlex

from gpumon.diagnose.analysis import analyse
from gpumon.engines.registry import new_run
from gpumon.records import Gpu, Line, Machine, Memory, Started
from gpumon.run.hints import Hints
from gpumon.units import GIB

LLAMA_8B = {
    "model_type": "llama",
    "architectures": ["LlamaForCausalLM"],
    "torch_dtype": "bfloat16",
    "num_hidden_layers": 32,
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "vocab_size": 128256,
    "max_position_embeddings": 131072,
    "tie_word_embeddings": False,
}
NO_KV = "ValueError: No available memory for the cache blocks."
NO_POOL = "RuntimeError: Not enough memory. Please try to increase --mem-fraction-static."
CRASHED = "Scheduler hit an exception: Traceback (most recent call last):"
READY = "INFO:     Application startup complete."


def feed(run, *items):
    """Text becomes lines, a second apart; records go in as they are."""
    for item in items:
        run.feed(Line(run.now + 1, run.log.seen + 1, item) if isinstance(item, str) else item)
    return run


def bare(*items, command=None, gpu=None, memory=None, config=None):
    argv = tuple(shlex.split(command)) if command else None
    return feed(new_run(Hints(argv, gpu, memory and int(memory * GIB), config)), *items)


def live(command, *items, total=79.19, in_use=0, gpus=1, config=None, **machine):
    cards = tuple(Gpu(index, "NVIDIA H100 80GB HBM3", total=int(total * GIB)) for index in range(gpus))
    start = (
        Machine(0, cards, **machine),
        Memory(0, (int(in_use * GIB),) * gpus),
        Started(0, tuple(shlex.split(command))),
    )
    return feed(new_run(Hints(model_config=config)), *start, *items)


def report(*items, **hints):
    return analyse(bare(*items, **hints)).report


def diagnosis(*items, **hints):
    return report(*items, **hints).diagnosis


def values(fix):
    return {change.flag: change.new for change in fix.changes}


def moves(found):
    """Each fix as its flags and directions."""
    return [[(change.flag, change.direction) for change in fix.changes] for fix in found.fixes]


def avoided(found):
    return {(avoid.flag, avoid.direction) for avoid in found.avoid}


def vllm_start(version, **arguments):
    return f"vLLM API server version {version}", f"non-default args: { {'model_tag': 'm', **arguments} }"


def loaded(weights):
    return f"Model loading took {weights} GiB memory and 10.0 seconds"


def available(size):
    return f"Available KV cache memory: {size} GiB"


def too_long(length, need, have, longest, hint=""):
    return (
        f"ValueError: To serve at least one request with the model's max seq len ({length}), ({need} GiB KV cache is "
        f"needed, which is larger than the available KV cache memory ({have} GiB). Based on the available memory, "
        f"the estimated maximum model length is {longest}. {hint}"
    )


def free_check(free, total, utilization):
    return (
        f"ValueError: Free memory on device ({free}/{total} GiB) on startup is less than desired GPU memory "
        f"utilization ({utilization}, {utilization * total:.2f} GiB)."
    )


def oom(request=1.0, total=79.19, free=0.5, holders=None, unallocated=0.05, allocated=None):
    holders = holders or f"Including non-PyTorch memory, this process has {total - free:.2f} GiB memory in use."
    allocated = allocated or total - free - unallocated - 0.7
    return (
        f"torch.OutOfMemoryError: CUDA out of memory. Tried to allocate {request:.2f} GiB. GPU 0 has a total capacity "
        f"of {total:.2f} GiB of which {free:.2f} GiB is free. {holders} Of the allocated memory {allocated:.2f} GiB is "
        f"allocated by PyTorch, and {unallocated:.2f} GiB is reserved by PyTorch but unallocated."
    )


def frame(function, file="vllm/v1/worker/gpu_worker.py"):
    return f'  File "/env/{file}", line 1, in {function}'


def sglang_start(**settings):
    """In the shape of 0.5.10, unless a key of a later release is given."""
    pairs = {"model_path": "m", "mamba_full_memory_ratio": 0.9, "cuda_graph_max_bs": 256, **settings}
    return f"server_args=ServerArgs({', '.join(f'{key}={value!r}' for key, value in pairs.items())})"


def sglang_load(before, size, kind="LlamaForCausalLM"):
    end = f"Load weight end. elapsed=1.00 s, type={kind}, avail mem={before - size:.2f} GB, mem usage={size:.2f} GB."
    return f"Load weight begin. avail mem={before:.2f} GB", end


def sglang_pool(tokens, size, left):
    halves = f"K size: {size / 2:.2f} GB, V size: {size / 2:.2f} GB"
    return f"KV Cache is allocated. #tokens: {tokens}, {halves}", f"Memory pool end. avail mem={left:.2f} GB"


def sglang_ready(tokens, running=256, context=8192, free=8.0):
    summary = f"max_total_num_tokens={tokens}, chunked_prefill_size=8192, max_running_requests={running}, "
    return f"{summary}context_len={context}, available_gpu_mem={free} GB", "The server is fired up and ready to roll!"
