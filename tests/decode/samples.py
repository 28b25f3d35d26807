"""Logs written for these tests in the engines' formats, and a small table that does not change with the real ones."""

import io
from itertools import count

from gpumon.decode.decoder import Decoder
from gpumon.decode.framing import Framer
from gpumon.decode.tables import parse_table
from gpumon.sources.logs import read_logs

OOM = (
    "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 1.25 GiB. GPU 1 has a total capacity of 23.50 GiB "
    "of which 512.00 MiB is free. Including non-PyTorch memory, this process has 22.75 GiB memory in use. Of the "
    "allocated memory 21.00 GiB is allocated by PyTorch, and 256.00 MiB is reserved by PyTorch but unallocated."
)
TOO_LONG = (
    "ValueError: To serve at least one request with the models's max seq len (16384), (4.00 GiB KV cache is needed, "
    "which is larger than the available KV cache memory (1.50 GiB). Based on the available memory, the estimated "
    "maximum model length is 6144. Try increasing `gpu_memory_utilization` or decreasing `max_model_len`."
)

VLLM = [
    "(APIServer pid=41) INFO 03-09 10:00:00 [api_server.py:1351] vLLM API server version 0.13.0",
    "(APIServer pid=41) INFO 03-09 10:00:00 [utils.py:25] non-default args: {'model': 'org/m', 'max_model_len': 16384}",
    "(EngineCore_DP0 pid=57) INFO 03-09 10:00:09 [gpu_model_runner.py:3562] Starting to load model org/m...",
    "Loading safetensors checkpoint shards:   0% Completed | 0/2 [00:00<?, ?it/s]",
    "",
    "(EngineCore_DP0 pid=57) INFO 03-09 10:00:40 [model_runner.py:365] Model loading took 14.5 GiB and 30.5 seconds",
    "(EngineCore_DP0 pid=57) WARNING 03-09 10:00:47 [fused_moe.py:888] Using default MoE config.",
    "(EngineCore_DP0 pid=57) INFO 03-09 10:00:55 [gpu_worker.py:375] Available KV cache memory: 1.50 GiB",
    "(EngineCore_DP0 pid=57) ERROR 03-09 10:00:56 [core.py:866] EngineCore failed to start.",
    "Traceback (most recent call last):",
    '  File "/env/vllm/v1/core/kv_cache_utils.py", line 710, in check_enough_kv_cache_memory',
    '    raise ValueError("No available memory for the cache blocks. "',
    "    ^^^^^^^^^^^^^^^^",
    TOO_LONG,
]
SGLANG = [
    "[2026-02-04 18:00:00] server_args=ServerArgs(model_path='org/m', api_key='hunter2', mem_fraction_static=0.85)",
    "[2026-02-04 18:00:11 TP0] Load weight begin. avail mem=23.00 GB",
    "[2026-02-04 18:00:11 TP1] Load weight begin. avail mem=22.50 GB",
    "[2026-02-04 18:00:30 TP1] Using KV cache dtype: torch.bfloat16",
    "[2026-02-04 18:00:31 TP1] Scheduler hit an exception: Traceback (most recent call last):",
    '  File "/env/sglang/srt/mem_cache/memory_pool.py", line 592, in _create_buffers',
    "    torch.zeros(",
    OOM,
    "",
    "[2026-02-04 18:00:32] Received sigquit from a child process. It usually means the child failed.",
]

ROWS = parse_table(
    "test",
    r"""
[[line]]
event = "loaded"
keyword = "Model loading took"
pattern = '^Model loading took {weights:GiB} GiB'
phase = "profile"

[[line]]
event = "bar"
keyword = "avail_mem="
pattern = 'avail_mem={free:GiB} GB'

[[line]]
event = "oom"
kind = "error"
keyword = "CUDA out of memory"
wraps = true
pattern = 'CUDA out of memory(?:\. Tried to allocate {request:size})?(?:.*of which {free:size} is free)?'

[[line]]
event = "too_long"
kind = "error"
keyword = "To serve at least one request"
wraps = true
pattern = 'max seq len \({length:count}\)(?:.*model length is {longest:count})?'

[[line]]
event = "frame"
kind = "frame"
keyword = 'File "'

[[line]]
event = "exception"
kind = "error"
fallback = true
keyword = "Error"
pattern = '^[\w.]+Error: '

[[line]]
event = "asleep"
keyword = '/sleep HTTP/1.1" 200'
""",
)


def framed(data, source="stderr"):
    framer = Framer(source, count(1))
    return framer.feed(0.0, data) + framer.close(0.0)


def decode(*texts, rows=ROWS):
    decoder = Decoder(rows)
    return [event for line in framed("\n".join(texts).encode()) for event in decoder.feed(line)]


def lines_of(*files, every_line=True):
    inputs = [(f"{number}.log", io.BytesIO(data)) for number, data in enumerate(files, 1)]
    return list(read_logs(inputs, every_line=every_line))


def events_of(lines):
    """By the bundled tables."""
    decoder = Decoder()
    events = [event for line in lines for event in decoder.feed(line)]
    assert decoder.problems == []
    return events
