"""Inputs for the tests of reports and checks: reconstructed logs, simulated recordings and a report with every part."""

import msgspec

from gpumon import records, schema
from gpumon.cli.main import main
from gpumon.schema import Change, Fix, NeighbourFix
from gpumon.units import GIB

COMMAND = ("vllm", "serve", "org/chat-7b", "--max-model-len", "8192")
CONFIG = {
    "model_type": "llama",
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "hidden_size": 4096,
    "intermediate_size": 11008,
    "vocab_size": 32000,
    "torch_dtype": "bfloat16",
}

# Markup of every format, a terminal's escapes, and what XML forbids.
NASTY = (
    "<script>alert(1)</script> ![x](http://example.invalid/a.png) @someone #12 **bold** `tick` | cell ]]> &amp; "
    "\x1b[31m\x1b]0;title\x07\x00\x08\uffff\udc80 ```\n# heading\n::error::boom ##[error]bang\n- item 100%"
)


def vllm_log(*, length=8192, weights=14.0, cache=4.0, version="0.12.0"):
    """A start-up of a model whose tokens take 128 KiB each. It fails if the cache cannot hold one request."""
    tokens, needed = int(cache * 8192), length / 8192
    lines = [
        (0, f"vLLM API server version {version}"),
        (1, f"non-default args: {{'model': 'org/chat-7b', 'max_model_len': {length}}}"),
        (9, "Starting to load model org/chat-7b..."),
        (39, f"Model loading took {weights:.4f} GiB memory and 30.000000 seconds"),
        (45, f"Available KV cache memory: {cache:.2f} GiB"),
    ]
    if needed > cache:
        error = (
            f"ValueError: To serve at least one request with the models's max seq len ({length}), ({needed:.2f} GiB KV "
            f"cache is needed, which is larger than the available KV cache memory ({cache:.2f} GiB). Based on the "
            f"available memory, the estimated maximum model length is {tokens}."
        )
        lines += [(46, error), (47, "RuntimeError: Engine core initialization failed. See root cause above.")]
    else:
        lines += [
            (46, f"GPU KV cache size: {tokens:,} tokens"),
            (52, "Graph capturing finished in 6 secs, took 0.50 GiB"),
            (55, "Application startup complete."),
        ]
    return "".join(f"INFO 03-20 10:00:{second:02} [engine.py:1] {text}\n" for second, text in lines)


def write_log(path, **settings):
    path.write_text(vllm_log(**settings))
    return str(path)


def write_recording(path, items, marks_leaving=True):
    header = records.Header(1, "0.1.0", "real", marks_leaving=marks_leaving)
    path.write_bytes(b"".join(msgspec.json.encode(item) + b"\n" for item in (header, *items)))
    return str(path)


def _machine():
    return records.Machine(0, (records.Gpu(0, "NVIDIA L4", total=22 * GIB),), visible=(0,))


def _memory(t, gib):
    size = int(gib * GIB)
    return [records.Memory(t, (size,)), records.Processes(t, (records.Process(42, 0, "python", "engine", size),))]


def engine_run(peak=20.0, **settings):
    """The records of `vllm_log` on a 22 GiB card, stopped by the user a minute in."""
    items = [_machine(), records.Memory(0, (0,)), records.Started(0, COMMAND, pid=42)]
    lines = {int(text[17:19]): (number, text) for number, text in enumerate(vllm_log(**settings).splitlines(), 1)}
    used_from, used = {9: 14.4, 46: 19.3, 52: 19.8}, 0
    for t in range(58):
        items += [records.Line(t, *lines[t], "stdout")] if t in lines else []
        used = used_from.get(t, used)
        items += _memory(t, used) if used else [records.Memory(t, (0,))]
    return [*items, *_memory(58, peak), *_memory(58.2, 19.8), records.Signal(60, "SIGINT"), records.Exit(61, 0)]


def until(t, items):
    return [item for item in items if item.t <= t]


def kernel_test_run(peak, status=0):
    """The records of a command that is no engine."""
    started = records.Started(0, ("pytest", "test_kernels.py"), pid=42)
    return [_machine(), records.Memory(0, (0,)), started, *_memory(1, peak), *_memory(2, 0.5), records.Exit(3, status)]


def full_report(text=""):
    """Every part is there, and `text` is in every string that a log or a user can fill."""
    change = schema.Change("flag", "--max-model-len", "lower", 8192, 5072)
    ledger = (schema.Entry("weights", 14.0, "logged", 41), schema.Entry("kv", 1.64, "derived"))
    fixed = (ledger[0], schema.Entry("kv", 1.96, "derived"))
    command = "vllm serve org/chat-7b " + "--a-long-flag its-value " * 8 + f"--max-model-len 5072{text}"
    return schema.Report(
        engine="vllm",
        version=f"0.12.0{text}",
        model=f"org/chat-7b{text}",
        outcome="failed",
        exit_status=1,
        command=f"vllm serve org/chat-7b{text}",
        phases=(schema.Phase("weights", 9.0, 39.0), schema.Phase("kv_cache", 39.0, 46.0)),
        facts=schema.Facts(weights_gib=14.0, kv_needed_gib=2.63, kv_tokens=5088, oom_request_gib=0.75),
        capacity_gib=22.03,
        budget_gib=19.83,
        tightest=schema.Rank(f"node-2{text}", "TP3"),
        ledger=ledger,
        findings=(schema.Finding("thin_headroom", f"Little is free.{text}", (change,)),),
        gpus=(schema.GpuPeak(0, f"NVIDIA L4{text}", 16.25, 22.03),),
        processes=(schema.ProcessPeak(4242, 0, "engine", 15.12, f"python{text}"),),
        diagnosis=schema.Diagnosis(
            "context_too_long",
            f"{text}One request needs more than the cache has. " * 3,
            "kv_cache",
            f"ValueError: too long{text}",
            (41, 57),
            (f"{text}the GPU's size",),
            (schema.Fix((change,), "computed", f"a shorter context{text}", fixed, command, f"{text}it is tight"),),
            (schema.Avoid("--gpu-memory-utilization", "lower", f"the cache would shrink{text}"),),
        ),
    )


def gpumon(capsys, *words):
    """Runs a command in this process. Returns its exit status, its output and its errors."""
    status = main([str(word) for word in words])
    return status, *capsys.readouterr()


PATCH = """\
--- compose.yaml
+++ compose.yaml
@@ -4,2 +4,2 @@
     command:
-      - --max-model-len=32768
+      - --max-model-len=20480
"""
FITTED = Fix(
    (Change("flag", "--max-model-len", "lower", 32768, 20480), Change("flag", "--max-num-seqs", "lower", 256, 64)),
    "computed",
    "the context is now 20,480 tokens, not 32,768; then at most 64 requests run at once",
    command="vllm serve acme/Chat-8B --max-model-len 20480 --max-num-seqs 64 --enable-auto-tool-choice "
    "--tool-call-parser hermes --served-model-name chat --port 8001",
    note="serving after 2 launches",
)
WITH_NEIGHBOUR = Fix(
    (Change("flag", "--gpu-memory-utilization", "lower", 0.9, 0.55),),
    "computed",
    "the other engine's cache shrinks",
    command="vllm serve acme/Chat-8B --gpu-memory-utilization 0.55",
    neighbour=NeighbourFix(
        3100,
        (Change("flag", "--gpu-memory-utilization", "lower", 0.9, 0.35),),
        "vllm serve acme/Embed --port 8001 --gpu-memory-utilization 0.35",
    ),
)
