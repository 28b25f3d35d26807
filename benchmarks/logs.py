"""A made-up vLLM log: a start-up, and then serving lines of which 2% are decodable."""

from datetime import datetime, timedelta
from pathlib import Path

DECODABLE_EVERY = 50
DECODABLE_MARK = "GPU KV cache usage"
WEIGHTS_GIB = 16.43

_MIDNIGHT = datetime(2025, 3, 1)
_SERVER, _CORE = "(APIServer pid=4000001)", "(EngineCore_DP0 pid=4000002)"
_START = [
    (_SERVER, "vLLM API server version 0.12.0"),
    (_SERVER, "non-default args: {'model': 'org/model', 'max_model_len': 8192, 'tensor_parallel_size': 8}"),
    (_CORE, "Initializing a V1 LLM engine (v0.12.0) with config: model='org/model', max_seq_len=8192"),
    (_CORE, "Starting to load model org/model..."),
    (_CORE, f"Model loading took {WEIGHTS_GIB} GiB memory and 21.5 seconds"),
]
_HEALTHY = [
    (_CORE, "Available KV cache memory: 40.00 GiB"),
    (_CORE, "GPU KV cache size: 1,048,576 tokens"),
    (_CORE, "Graph capturing finished in 9 secs, took 0.71 GiB"),
]
_TOO_LONG = [
    (_CORE, "Available KV cache memory: 0.20 GiB"),
    (
        _CORE,
        "ValueError: To serve at least one request with the model's max seq len (8192), (0.31 GiB KV cache is needed, "
        "which is larger than the available KV cache memory (0.20 GiB).",
    ),
    (_SERVER, "RuntimeError: Engine core initialization failed. See root cause above."),
]


def healthy_start(port: int = 8000) -> list[str]:
    listening = (_SERVER, f"Starting vLLM API server 0 on http://127.0.0.1:{port}")
    return [*_logged([*_START, *_HEALTHY, listening]), f"{_SERVER} INFO:     Application startup complete."]


def failed_start() -> list[str]:
    return _logged([*_START, *_TOO_LONG])


def serving_line(number: int, t: float) -> str:
    if number % DECODABLE_EVERY:
        return f'{_SERVER} INFO:     10.0.0.7:{32768 + number % 28000} - "POST /v1/chat/completions HTTP/1.1" 200 OK'
    return _line(
        _SERVER,
        60 + t,
        f"Engine 000: Avg prompt throughput: {number % 9973}.5 tokens/s, Avg generation throughput: 812.3 tokens/s, "
        f"Running: {number % 61} reqs, Waiting: 0 reqs, {DECODABLE_MARK}: {number % 797 / 10}%, "
        "Prefix cache hit rate: 41.0%",
    )


def write_serving_log(path: Path, size: int) -> None:
    with path.open("w") as file:
        written = file.write("\n".join(healthy_start()) + "\n")
        number = 0
        while written < size:
            written += file.write(serving_line(number, number / 5) + "\n")
            number += 1


def _logged(messages: list[tuple[str, str]]) -> list[str]:
    return [_line(speaker, 5 * position, text) for position, (speaker, text) in enumerate(messages)]


def _line(speaker: str, t: float, text: str) -> str:
    return f"{speaker} INFO {_MIDNIGHT + timedelta(seconds=t):%m-%d %H:%M:%S} [engine.py:100] {text}"
