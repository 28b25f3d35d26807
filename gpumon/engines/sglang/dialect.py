"""What SGLang's events and tracebacks mean."""

from msgspec.structs import replace

from gpumon.decode.event import Event
from gpumon.engines.dialect import Dialect
from gpumon.engines.sglang.settings import LATE_KEYS
from gpumon.run.errors import speaker
from gpumon.run.launch import Launch

_WARM_UP_BATCHES = 8


def _interpret(event: Event, launch: Launch) -> Event:
    if event.name == "weights_begin" and _has_loaded_before(event, launch):
        return replace(event, phase="draft")  # no line says "draft": it is the second model that a rank loads
    if event.name == "weights_end" and not launch.times_heard(event) and _draft_loads_next(launch):
        return replace(event, phase="weights")
    if event.name == "graphs_progress" and not launch.saw("graphs_begin"):
        return replace(event, phase="warmup" if "done" in event.values else "graphs")
    if event.name == "host_allocation" and launch.errors.last_frame(event).endswith(":run_scheduler_process"):
        return replace(event, name="look_alike", values={"signal_stack": True})
    if event.name == "imbalance_allowed" and (launch.fatal or not launch.saw("arguments", "distributed_begin")):
        return replace(event, name="unbalanced", kind="error")  # pasted without its exception's name
    if event.name == "listening":
        return replace(event, phase="warmup")
    if event.name == "stats" and _is_own_request(event, launch):
        return replace(event, kind="info", phase="warmup")
    return event


def _has_loaded_before(event: Event, launch: Launch) -> bool:
    earlier = launch.named("weights_begin", "weights_end", "pools_end", "graphs_end")
    return any(speaker(each) == speaker(event) for each in earlier)


def _is_own_request(stats: Event, launch: Launch) -> bool:
    """The server sends itself a request before it says that it is ready, and that request can still fail."""
    alone = stats.values["running"] <= 1 and not stats.values["waiting"]
    return alone and not launch.ready and launch.saw("listening") and launch.times_heard(stats) < _WARM_UP_BATCHES


def _draft_loads_next(launch: Launch) -> bool:
    dump = launch.value("arguments", "settings") or {}
    return bool(dump.keys() & LATE_KEYS) and dump.get("speculative_algorithm") not in (None, "NGRAM")


def _is_embedded(launch: Launch) -> bool:
    dumps = [event.node for event in launch.named("arguments")]  # Engine() prints its settings twice
    return len(dumps) > len(set(dumps)) and not launch.saw("listening")


DIALECT = Dialect(
    name="sglang",
    title="SGLang",
    signature=r"\bsglang[/.]|^(DP\d+ )?TP\d+\b|SGLangEngine|torch_memory_saver",
    phase_clues=(
        ("sleep", r":resume_memory_occupation$"),
        ("serving", r":update_weights\w*$"),
        ("weights", r":init_lora_manager$|/lora/mem_pool\.py:init"),
        ("kv_cache", r":post_capture_resize_kv_pool$"),
        ("graphs", r":(init_\w*graphs?|_?capture\w*)$|^graphs_failed$"),
        ("kv_cache", r":((init|init_target|alloc)_memory_pools?|_create_buffers|_init_pools)$"),
        ("warmup", r":(init_\w*attention_backends?|kernel_warmup|\w*flashinfer_autotune\w*|init_cublas)$"),
        ("serving", r":(event_loop\w*|run_batch|forward_batch_generation|forward_thread_func_?)$|^serving_failed$"),
        ("draft", r":(maybe_)?init_draft_worker$|/speculative/\w+\.py:__init__$"),
        ("weights", r":(load_model|create_weights|load_weights)$"),
        ("start", r":(init_torch_distributed|init_parallel_runtime)$"),
    ),
    phase_hints=(
        ("graphs", r"graph_runner\.py:__init__$"),
        ("kv_cache", r"/mem_cache/\w*pool\w*\.py:(__init__|<listcomp>)$"),
        ("warmup", r"/layers/attention/\w+\.py:__init__$|^warmup_begin$"),
        ("weights", r"/model_loader/|/(models|layers)/\S+:__init__$"),
        # There is no profile run, and a capture that fails says so.
        ("serving", r":forward\w*$|/tokenizer_manager\.py:"),
        ("sleep", r"torch_memory_saver"),
        ("start", r"^distributed_begin$"),
    ),
    first_forward="warmup",
    interpret=_interpret,
    logs_preemptions=lambda launch: launch.saw("ready", "stats"),
    is_embedded=_is_embedded,
)
