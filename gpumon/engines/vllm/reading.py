"""From a vLLM launch's events to its figures."""

from msgspec.structs import replace

from gpumon.decode.event import Event
from gpumon.engines import names
from gpumon.engines.evidence import Evidence, Figure
from gpumon.engines.figures import count, count_or, derived, gib_of, gpu_total, having, least, most, size_of
from gpumon.engines.forward import EARLIEST, LATEST, Release
from gpumon.engines.margins import CUDA_CONTEXT, ROUNDING
from gpumon.engines.reading import Reading, Refusal, capacity_finding
from gpumon.engines.shortage import Resource, Shortage
from gpumon.engines.vllm.forward import VllmModel
from gpumon.engines.vllm.ledger import logged_ledger
from gpumon.engines.vllm.settings import (
    BEAR_ON_MEMORY,
    EAGER,
    LENGTH,
    PINNED,
    SEQUENCES,
    SPECULATION,
    UTILIZATION,
    Settings,
    on_card,
    read_settings,
)
from gpumon.schema import Cause, Facts, Finding, Site
from gpumon.units import GIB, gib

_REFUSALS: dict[str, tuple[Cause, Resource]] = {
    "free_check": ("gpu_in_use", "free"),
    "external_weights": ("gpu_in_use", "free"),
    "no_kv": ("no_room_for_kv", "budget"),
    "too_long": ("context_too_long", "cache"),
    "state_blocks": ("state_cache_too_large", "state"),
    "batch_below_media": ("not_memory", "batch"),
}
_FIRST_PASS = ("kv_available", "v0_profile", "kv_pinned", "kv_on_cpu")
_CACHE_EXISTS = ("kv_size", "v0_blocks", "kv_extended")
_MIDDLE_RELEASE, _RECENT_RELEASE = (0, 12), (0, 19)  # for the estimates, where the log names none
_MANY_ROWS = 32  # of logits; fewer take next to nothing
_LARGEST_IMAGE = 2496  # tokens, Gemma 4's; for a log that says that media are not split, but not how large they are


def read(evidence: Evidence) -> Reading:
    launch = evidence.launch
    logged_total = gpu_total(launch.named("free_check", "summary", "v0_budget", "v0_profile", "oom"))
    total = logged_total or _unlogged_total(evidence)
    settings = read_settings(evidence, size_of(total))
    logged_free = least(launch.named("free_check", "summary", "kv_pinned", "debug_budget", "profiling_race"), "free")
    if total and logged_free and logged_free.size > total.size:
        total = derived(logged_free.size + CUDA_CONTEXT)
    model = _model(evidence, settings, logged_total if settings.cpu else total, logged_free)
    tokens = _tokens(evidence, settings)
    facts = Facts(
        weights_gib=gib_of(model.weights) if model.weights and model.weights.origin == "logged" else None,
        kv_available_gib=gib_of(_available(evidence)),
        kv_needed_gib=gib_of(most(launch.named("too_long"), "needed")),
        kv_tokens=tokens,
        graphs_gib=gib_of(model.graphs),
        gpu_total_gib=gib_of(logged_total),
        free_at_start_gib=gib_of(logged_free),
        oom_request_gib=gib(evidence.oom.request) if evidence.oom and evidence.oom.request else None,
    )
    has_budget = settings.utilization and not (model.pinned or (UTILIZATION in settings.guessed and launch.events))
    return Reading(
        model=model,
        version=settings.version,
        flags={flag: value for flag, value in settings.flags.items() if flag in BEAR_ON_MEMORY - settings.guessed},
        facts=facts,
        ledger=logged_ledger(model),
        capacity=size_of(model.total),
        budget=int(model.own_budget) if model.total and has_budget else None,
        levels=_levels(evidence, model),
        rank_figures=_rank_figures(evidence),
        refusal=_refusal(evidence, model),
        findings=_findings(evidence, model, tokens),
        cache_makes_room=_cache_exists(evidence, settings),
        suspect=_suspect(evidence, model),
        capped_by=model.sized_by if model.pinned else None,
    )


def _model(evidence: Evidence, settings: Settings, total: Figure | None, free: Figure | None) -> VllmModel:
    launch, platform = evidence.launch, evidence.platform.on_host() if settings.cpu else evidence.platform
    if free is None and platform.total and platform.in_use_at_start is not None:
        free = Figure((total or platform.total).size - platform.in_use_at_start - CUDA_CONTEXT, "sampled")
    available = _available(evidence)
    if pin := count(settings.flags, PINNED):
        available = available._replace(size=pin) if available else derived(pin)
    graphs, graph_estimate = _graphs(evidence), launch.value("graph_estimate", "graphs")
    charged = _charged_graphs(evidence, settings, graphs, graph_estimate)
    activations = most(launch.named("summary", "v0_profile"), "activations")
    weights = most(launch.named("weights_end", "v0_profile", "summary", "debug_profile"), "weights")
    if consumed := most(launch.named("summary"), "consumed"):
        weights = weights or derived(consumed.size)
        if activations and launch.saw("graph_estimate_charged"):  # from 0.27 the printed peak includes that estimate
            activations = derived(activations.size - (charged or 0))
    second_check = launch.saw("graphs_end", "kv_measured", "warmup_begin") or launch.ready
    errors, releases = launch.named("too_long"), _releases(evidence, settings)
    longest = size_of(least(errors, "longest") or least(errors, "tokens"))
    on = on_card(evidence, settings.release or _likely_release(evidence, releases), size_of(total))
    return VllmModel(
        platform=platform.of_size(size_of(total)),
        on=replace(on, checkpoint=on.checkpoint or launch.value("checkpoint", "checkpoint")),
        name=on.name,
        flags=settings.flags,
        guessed=settings.guessed | ({PINNED} - settings.given.keys()),
        complete=settings.complete,
        releases=releases,
        total=total or (platform.total if settings.cpu else None),
        weights=weights,
        settings=settings,
        free=free,
        activations=activations,
        graphs=graphs,
        graph_estimate=graph_estimate if (graph_estimate or 0) > 0 else None,
        graphs_charged=charged,
        available=available,
        provisional=settings.regime == "extensible" and available is not None and not second_check,
        needed=size_of(most(errors, "needed")) or _implied_need(evidence, settings, size_of(available)),
        longest=0 if longest is None and having(errors, "no_length") else longest,
        tokens=_tokens(evidence, settings),
        concurrency=launch.value("concurrency", "concurrency"),
        block_tokens=launch.value("hybrid_block_size", "tokens"),
        state_blocks=size_of(least(launch.named("state_blocks"), "blocks")),
        encodes=_encoded(evidence),
        largest_media=_largest_media(evidence),
        has_cache=_cache_exists(evidence, settings) and not errors,
    )


def _releases(evidence: Evidence, settings: Settings) -> tuple[Release, Release]:
    """A build that names no release still prints the lines of one."""
    launch = evidence.launch
    if settings.release:
        return settings.release, settings.release
    if settings.regime == "v0":
        return EARLIEST, (0, 10)
    signs = (
        ((0, 34), settings.regime == "extensible"),
        ((0, 21), launch.saw("graph_estimate_charged", "state_blocks", "checkpoint")),
        ((0, 18), launch.saw("graph_estimate", "graph_trial")),
        ((0, 9), launch.saw("kv_available", "free_check")),
    )
    return next((release for release, seen in signs if seen), EARLIEST), LATEST


def _likely_release(evidence: Evidence, releases: tuple[Release, Release]) -> tuple[int, int] | None:
    if evidence.launch.engine is None:
        return None
    usual = _RECENT_RELEASE if evidence.launch.saw("kv_available") else _MIDDLE_RELEASE
    release = min(max(releases[0], usual), releases[1])
    return release[0], release[1]


def _charged_graphs(evidence: Evidence, settings: Settings, graphs: Figure | None, estimate: int | None) -> int | None:
    """None until the log shows it. 0.19 prints an estimate without charging it."""
    launch = evidence.launch
    if settings.regime == "extensible":
        return size_of(graphs)
    if estimate is not None:
        told = launch.saw("graph_estimate_charged") or settings.release is None or settings.release >= (0, 21)
        return max(estimate, 0) if told else 0
    if launch.value("summary", "consumed"):
        return 0  # any estimate is inside that line's peak
    return 0 if launch.saw("weights_end") and launch.saw(*_FIRST_PASS) and not launch.saw("graphs_end") else None


def _encoded(evidence: Evidence) -> str | None:
    launch = evidence.launch
    if launch.saw("encoder_profile"):
        return str(launch.value("encoder_profile", "modality") or "input")
    shape = evidence.on.shape
    profiled_without = launch.saw("weights_end") and launch.saw(*_FIRST_PASS) and launch.saw("engine_config")
    takes_media = shape.multimodal if shape else names.is_multimodal(evidence.on.name) or evidence.site == "encoder"
    return "" if takes_media and not profiled_without else None


def _largest_media(evidence: Evidence) -> int:
    launch = evidence.launch
    return launch.value("batch_below_media", "item_tokens") or (_LARGEST_IMAGE if launch.saw("whole_media") else 0)


def _cache_exists(evidence: Evidence, settings: Settings) -> bool:
    launch = evidence.launch
    if evidence.phase not in ("graphs", "warmup"):
        allocating = evidence.phase == "kv_cache" and evidence.oom is not None
        return launch.ready or allocating or evidence.phase in ("serving", "sleep")
    if settings.regime == "extensible":
        return launch.saw("kv_extended")
    late = settings.release is not None and settings.release >= (0, 29)
    return not (late and launch.saw("weights_end") and not launch.saw("kv_available", "kv_size"))  # a trial capture


def _suspect(evidence: Evidence, model: VllmModel) -> Site | None:
    launch, oom = evidence.launch, evidence.oom
    if evidence.phase == "profile":
        hybrid = names.is_hybrid(model.name) or model.block_tokens or (model.on.shape and model.on.shape.has_state)
        if hybrid and oom and (oom.request or 0) > 0.1 * model.card.likely:
            return "state"
        # The profile run starts with the encoder, so it is there until a line or a frame says otherwise.
        past_encoder = evidence.mentions(":_dummy_run$") or launch.saw("compile_begin", "graph_trial")
        return "encoder" if launch.saw("encoder_profile") and not past_encoder else "forward"
    if evidence.phase == "weights":
        return "draft" if model.flags.get(SPECULATION) and not evidence.site and model.target_would_fit else None
    eager, few = model.flags.get(EAGER), (count(model.flags, SEQUENCES) or _MANY_ROWS) < _MANY_ROWS
    suspects: dict[str | None, Site] = {
        "compile": "forward" if eager else "compiler",
        "graphs": "graphs",
        "warmup": "forward" if few else "sampler",
        "serving": "forward",
    }
    return suspects.get(evidence.phase)


def _unlogged_total(evidence: Evidence) -> Figure | None:
    """A sample; else what the log implies, which beats a catalogue where its rounding is under a quarter percent."""
    launch = evidence.launch
    if evidence.platform.total and evidence.platform.total.origin == "sampled":
        return evidence.platform.total
    if (debug := launch.latest("debug_budget")) and debug.values["utilization"] > 0:
        return derived(debug.values["budget"] / debug.values["utilization"])
    estimate, charged = launch.value("graph_estimate", "graphs"), launch.latest("graph_estimate_charged")
    share = charged.values["utilization"] - charged.values["without"] if charged else 0
    if 0 < (advised := launch.value("graph_estimate_off", "raised") or 0) < 1:  # it is capped there
        share = advised - launch.value("graph_estimate_off", "utilization")
    implied = derived(estimate / share) if (estimate or 0) > GIB / 2 and share > 0 else None
    return implied if implied and estimate > 2 * GIB else evidence.platform.total or implied


def _available(evidence: Evidence) -> Figure | None:
    """Most releases log rank 0's figure, but check the poorest rank's, so the one in an error comes first."""
    for lines in (("too_long",), ("kv_extended",), ("kv_measured",), _FIRST_PASS, ("summary",)):
        if figure := least(evidence.launch.named(*lines), "available"):
            return figure
    return None


def _graphs(evidence: Evidence) -> Figure | None:
    """A capture before the cache is first sized is only a trial."""
    events = evidence.launch.named("graphs_end", "summary", "kv_available")
    sized_at = next((at for at, event in enumerate(events) if event.name == "kv_available"), 0)
    return most(events[sized_at:], "graphs") or most(evidence.launch.named("graphs_measured"), "graphs")


def _tokens(evidence: Evidence, settings: Settings) -> int | None:
    launch = evidence.launch
    sizes = () if launch.saw("too_long") else launch.named("kv_size")  # beside that error, they are another run's
    tokens = least(sizes[-1:] if settings.regime == "extensible" else sizes, "tokens")
    tokens = tokens or least(launch.named("too_long"), "tokens")
    if tokens is None and (blocks := least(launch.named("v0_blocks"), "blocks")):
        return blocks.size * count_or(settings.flags, "--block-size", 16)
    return size_of(tokens)


def _implied_need(evidence: Evidence, settings: Settings, available: int | None) -> int | None:
    """V0 counts plain tokens. V1's printed concurrency also knows about windows and state."""
    tokens, length = _tokens(evidence, settings), count(settings.flags, LENGTH)
    counted = tokens / length if tokens and length else None
    printed = evidence.launch.value("concurrency", "concurrency")
    concurrency = (counted or printed) if settings.regime == "v0" else (printed or counted)
    if not (concurrency and available):
        return None
    passed = not evidence.launch.saw("too_long") and (concurrency >= 1 or settings.regime != "v0")
    if passed:
        return min(int(available / concurrency), available - ROUNDING)
    return int((available + ROUNDING) / concurrency)


def _refusal(evidence: Evidence, model: VllmModel) -> Refusal | None:
    launch = evidence.launch
    sized = sorted(launch.named(*_FIRST_PASS), key=lambda event: event.values["available"])[:1]
    if model.available and launch.saw("too_long"):  # a paste may hold another run's figure too
        sized = [event for event in sized if abs(event.values["available"] - model.available.size) < 4 * ROUNDING]
    poorest = sorted(having(launch.named("free_check"), "free"), key=lambda event: event.values["free"])[:1]
    lines = (*launch.named("weights_end")[:1], *sized, *poorest)
    if evidence.root and evidence.root.name in _REFUSALS:
        cause, resource = _REFUSALS[evidence.root.name]
        cause = "host_oom" if resource == "free" and model.settings.cpu else cause
        return Refusal(Shortage(cause, resource, asked=evidence.root.values.get("asked")), lines)
    overrun = sized and sized[0].values["available"] <= 0 and not model.pinned and not launch.saw(*_CACHE_EXISTS)
    if overrun or launch.value("v0_blocks", "blocks") == 0:
        return Refusal(Shortage("no_room_for_kv", "budget"), lines)
    return None


def _rank_figures(evidence: Evidence) -> tuple[Event, ...]:
    launch = evidence.launch
    if sized := launch.named(*_FIRST_PASS):
        return tuple(sorted(sized, key=lambda event: event.values["available"]))
    return tuple(sorted(launch.named("weights_end"), key=lambda event: -event.values["weights"]))


def _levels(evidence: Evidence, model: VllmModel) -> tuple[tuple[Event, int], ...]:
    """Parameters are allocated as loading begins, although their size is only logged at its end."""
    launch, total, free = evidence.launch, size_of(model.total), size_of(model.free)
    level = total - free if total and free else 0
    levels = [(event, level) for event in launch.events[:1] if level]
    cache = 0 if model.provisional else max(size_of(model.available) or 0, 0)
    overhead = int(model.not_cache or 0) - (size_of(model.weights) or 0) - (model.graphs_charged or 0)
    cache_lines = ("kv_extended",) if model.settings.regime == "extensible" else _CACHE_EXISTS
    graph_line = model.graphs.line if model.graphs else None
    steps = [
        (launch.named("weights_begin", "weights_from_scratch", "weights_end"), size_of(model.weights)),
        (launch.named(*_FIRST_PASS), max(overhead, 0)),
        (launch.named(*cache_lines), cache),
        ([event for event in launch.named("graphs_end") if event.line == graph_line], size_of(model.graphs)),
    ]
    taken = [(events[0], size) for events, size in steps if events and size]
    for event, size in sorted(taken, key=lambda step: launch.events.index(step[0])):
        level += size
        levels.append((event, level))
    return tuple(levels)


def _findings(evidence: Evidence, model: VllmModel, tokens: int | None) -> tuple[Finding, ...]:
    launch, found = evidence.launch, []
    if tokens:
        concurrency, replicas = launch.value("concurrency", "concurrency"), count(model.flags, "--data-parallel-size")
        found.append(
            capacity_finding(tokens, count(model.flags, LENGTH), concurrency, model.request_limit, replicas or 1)
        )
    native = next((event.values["length"] for event in launch.named("context")), 0)
    if launch.saw("context_fitted") and (length := count(model.flags, LENGTH)) and length < native:
        found.append(Finding("context_cut", f"The context was cut from {native:,} to {length:,} tokens to fit."))
    if blocks := launch.value("graphs_capped", "blocks"):
        found.append(Finding("concurrency_cut", f"Only {blocks:,} blocks of state fit, and each request takes some."))
    return tuple(found)
