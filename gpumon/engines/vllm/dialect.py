"""What vLLM's events and tracebacks mean."""

import re

from msgspec.structs import replace

from gpumon.decode.event import Event
from gpumon.engines.dialect import Dialect
from gpumon.run.launch import Launch


def _interpret(event: Event, launch: Launch) -> Event:
    if _is_noise_at_exit(event, launch):
        return replace(event, name="core_left", kind="info")
    if _is_trial_cache(event, launch):
        return replace(event, name="trial_cache", phase="profile")
    if event.name in ("v0_profile", "v0_blocks") and launch.saw("graphs_begin"):
        return replace(event, phase=None)  # Ray held it back
    ready = (
        event.name == "http_ready"
        # That line goes to stderr, which a saved log often lacks.
        or (event.name == "routes" and (launch.start is None or launch.start.attached or launch.saw("http_ready")))
        # LLM() has no HTTP server, so it is ready when its engine is.
        or (event.name == "engine_ready" and not _is_server(launch))
        # A paste may begin at its progress bar. That is drawn once more after a crash, which it does not undo.
        or (event.name == "generating" and not (launch.ready or launch.errors.standing or _is_server(launch)))
    )
    return replace(event, kind="ready") if ready else event


def _is_noise_at_exit(event: Event, launch: Launch) -> bool:
    """When a program that calls LLM() ends, its client may see the core go first. A real death raises as well."""
    silent = event.name == "child_died" and "engine core" in event.message.lower() and "status" not in event.values
    return silent and (bool(launch.value("generating", "done")) or (launch.ready and _is_embedded(launch)))


def _is_trial_cache(event: Event, launch: Launch) -> bool:
    """To profile its graphs, vLLM builds a small cache out of no memory, through the user's override flag."""
    from_nothing = event.name == "blocks_overridden" and event.values.get("profiled") == 0
    return from_nothing and not launch.saw("kv_available", "v0_profile")


def _logs_preemptions(launch: Launch) -> bool:
    """V0 logs the first and then every fiftieth. V1 zeroed its count before printing it, until 0.35."""
    if launch.saw("v0_blocks"):
        return not launch.saw("preemption")
    version = launch.value("engine_config", "version") or launch.value("server_banner", "version") or ""
    return launch.saw("stats") and tuple(map(int, re.findall(r"\d{1,6}", version)[:2])) >= (0, 35)


def _is_server(launch: Launch) -> bool:
    given = launch.value("arguments", "settings") or {}
    return launch.saw("server_banner") or "model_tag" in given or any("API" in event.rank for event in launch.events)


def _is_embedded(launch: Launch) -> bool:
    called = any(frame.endswith("entrypoints/llm.py:__init__") for frame in launch.errors.all_frames())
    whole_log = launch.saw("arguments") or (launch.start is not None and launch.saw("engine_config"))
    return called or (whole_log and not _is_server(launch))


DIALECT = Dialect(
    name="vllm",
    title="vLLM",
    signature=(
        r"\bvllm[/.]|EngineCore|APIServer|VllmWorker|Worker_[A-Z]|RayWorkerWrapper|cumem_allocator"
        r"|^(INFO|WARNING|ERROR)[\w/]+\.py:\d+$"
    ),
    phase_clues=(
        ("sleep", r":wake_up$"),
        ("serving", r":(update|reload)_weights\w*$"),
        ("draft", r"(spec_decode|eagle|_mtp|medusa|speculator)[\w/]*\.py:(load_model|load_weights|__init__)"),
        ("weights", r":(load_model|create_weights|load_weights|process_weights_after_loading)$|^weights_oom$"),
        ("profile", r":(profile_\w+|determine_available_\w*memory|determine_num_available_blocks)$"),
        ("graphs", r":(capture_model|_?capture_cudagraphs|_warmup_and_capture|capture_end|capture_begin|capture)$"),
        ("kv_cache", r":((_?allocate|initialize|init|extend)_kv_cache\w*|_init_cache_engine)$"),
        ("warmup", r":(compile_or_warm_up_model|_warm_up_model|_?warmup_kernels|kernel_warmup)$"),
        ("start", r":(init_device|init_worker_distributed_environment)$"),
        ("serving", r":(run_busy_loop|_process_engine_step|run_engine_loop|engine_step|output_handler|_run_engine)$"),
        ("serving", r"engine/\w+\.py:step\w*$|^(serving_failed|generating)$"),
    ),
    phase_hints=(
        ("weights", r"/model_loader/|/model_executor/\S+:(__init__|make_layers)$|/quantization/\S+:_?prepare_"),
        ("weights", r":(create_lora_weights|\w+_repack)$|^weights_read$"),
        ("kv_cache", r":initialize_from_config$|/cache_engine\.py:"),
        ("serving", r":(execute_model|sample_tokens|_execute_mm_encoder|_get_prompt_logprobs_dict)$|^core_lost$"),
        ("profile", r"^encoder_(profile|cache)$"),
        # Its warm-up, for the most sequences at once, is by far where the sampler most often runs out.
        ("warmup", r"/topk_topp_\w+\.py:|:_dummy_sampler_run$|/model_executor/warmup/|^warmup_begin$"),
        ("sleep", r"cumem_allocator"),
    ),
    first_forward="profile",
    interpret=_interpret,
    logs_preemptions=_logs_preemptions,
    is_embedded=_is_embedded,
)
