"""From a vLLM launch's events to its figures."""

from dataclasses import replace

from gpumon.decode.event import Event
from gpumon.engines import findings
from gpumon.engines.evidence import Evidence, Figure
from gpumon.engines.figures import (
    CUDA_CONTEXT,
    ROUNDING,
    count,
    derived,
    gib_of,
    gpu_total,
    having,
    least,
    most,
    size_of,
)
from gpumon.engines.reading import Reading, Refusal
from gpumon.engines.vllm.crash import read_crash
from gpumon.engines.vllm.demand import Demand
from gpumon.engines.vllm.serving import roomier_cache
from gpumon.engines.vllm.settings import LENGTH, PINNED, Settings, read_settings
from gpumon.engines.vllm.sizing import VllmSizing
from gpumon.engines.weights import named_parameters
from gpumon.schema import Cause, Facts, Finding
from gpumon.units import GIB, gib, size_text

_REFUSALS: dict[str, Cause] = {
    "free_check": "gpu_in_use",
    "external_weights": "gpu_in_use",
    "no_kv": "no_room_for_kv",
    "too_long": "context_too_long",
    "state_blocks": "state_cache_too_large",
}
_FIRST_PASS = ("kv_available", "v0_profile", "kv_pinned", "kv_on_cpu")
_CACHE_EXISTS = ("kv_size", "v0_blocks", "kv_extended")
_WORTH_USING = 4 * GIB


def read(scene: Evidence) -> Reading:
    launch = scene.launch
    logged_total = gpu_total(launch.named("free_check", "summary", "v0_budget", "v0_profile", "oom"))
    total = logged_total or _unlogged_total(scene)
    settings = read_settings(scene, size_of(total))
    logged_free = least(launch.named("free_check", "summary", "kv_pinned", "debug_budget", "profiling_race"), "free")
    sizing = _sizing(scene, settings, logged_total if settings.cpu else total, logged_free)
    tokens = _tokens(scene, settings)
    facts = Facts(
        weights_gib=gib_of(sizing.weights) if sizing.weights and sizing.weights.origin == "logged" else None,
        kv_available_gib=gib_of(_available(scene)),
        kv_needed_gib=gib_of(most(launch.named("too_long"), "needed")),
        kv_tokens=tokens,
        graphs_gib=gib_of(sizing.graphs),
        gpu_total_gib=gib_of(logged_total),
        free_at_start_gib=gib_of(logged_free),
        oom_request_gib=gib(scene.oom.request) if scene.oom and scene.oom.request else None,
    )
    return Reading(
        sizing=sizing,
        version=settings.version,
        facts=facts,
        ledger=sizing.ledger(sizing.flags, size_of(sizing.available)),
        capacity=size_of(sizing.total),
        budget=None if sizing.pinned else sizing.budget(settings.utilization),
        levels=_levels(scene, sizing),
        rank_figures=_rank_figures(scene),
        refusal=_refusal(scene, sizing),
        findings=_findings(scene, sizing, tokens),
    )


def _sizing(scene: Evidence, settings: Settings, total: Figure | None, free: Figure | None) -> VllmSizing:
    launch, platform = scene.launch, scene.platform.on_host() if settings.cpu else scene.platform
    if free is None and platform.total and platform.in_use_at_start is not None:
        free = Figure((total or platform.total).size - platform.in_use_at_start - CUDA_CONTEXT, "sampled")
    pin = count(settings.flags, PINNED)
    available = _available(scene)
    if pin:
        available = available._replace(size=pin) if available else derived(pin)
    charged = launch.value("graph_estimate", "graphs") if launch.saw("graph_estimate_charged") else None
    graphs = _graphs(scene)
    activations = most(launch.named("summary", "v0_profile"), "activations")
    weights = most(launch.named("weights_end", "v0_profile", "summary"), "weights")
    if consumed := most(launch.named("summary"), "consumed"):
        weights = weights or derived(consumed.size)
        if activations and charged:  # from 0.27 the printed peak includes the graph estimate
            activations = derived(activations.size - charged)
    if settings.regime == "extensible":
        charged = size_of(graphs)
    second_check = launch.saw("graphs_end", "kv_measured", "warmup_begin") or launch.ready
    return VllmSizing(
        settings=settings,
        demand=_demand(scene, settings, size_of(available)),
        platform=replace(platform, wsl=platform.wsl or launch.saw("wsl")),
        total=total,
        free=free,
        checkpoint=scene.checkpoint or most(launch.named("checkpoint"), "checkpoint"),
        weights=weights,
        activations=activations,
        graphs=graphs,
        graphs_charged=charged or 0,
        available=available,
        pinned=bool(pin) or launch.saw("kv_pinned"),
        provisional=settings.regime == "extensible" and available is not None and not second_check,
        state_blocks=size_of(least(launch.named("state_blocks"), "blocks")),
        crowd=launch.pressure.running,
        concurrency=launch.value("concurrency", "concurrency"),
        has_encoder=launch.saw("encoder_profile"),
        named_parameters=named_parameters(launch.model or (scene.command.model if scene.command else None)),
        crash=read_crash(scene, settings),
    )


def _unlogged_total(scene: Evidence) -> Figure | None:
    """A sample; else what the log implies, which beats a catalogue only where there is none."""
    launch = scene.launch
    if scene.platform.total and scene.platform.total.origin == "sampled":
        return scene.platform.total
    if (debug := launch.latest("debug_budget")) and debug.values["utilization"] > 0:
        return derived(debug.values["budget"] / debug.values["utilization"])
    estimate, charged = launch.value("graph_estimate", "graphs"), launch.latest("graph_estimate_charged")
    share = charged.values["utilization"] - charged.values["without"] if charged else 0
    return scene.platform.total or (derived(estimate / share) if (estimate or 0) > GIB / 2 and share > 0 else None)


def _available(scene: Evidence) -> Figure | None:
    """Most releases log rank 0's figure, but check the poorest rank's, so the one in an error comes first."""
    for names in (("too_long",), ("kv_extended",), ("kv_measured",), _FIRST_PASS, ("summary",)):
        if figure := least(scene.launch.named(*names), "available"):
            return figure
    return None


def _graphs(scene: Evidence) -> Figure | None:
    """A capture before the cache is first sized is only a trial."""
    events = scene.launch.named("graphs_end", "summary", "kv_available")
    sized_at = next((at for at, event in enumerate(events) if event.name == "kv_available"), 0)
    return most(events[sized_at:], "graphs") or most(scene.launch.named("graphs_measured"), "graphs")


def _tokens(scene: Evidence, settings: Settings) -> int | None:
    launch = scene.launch
    sizes = launch.named("kv_size")
    tokens = least(sizes[-1:] if settings.regime == "extensible" else sizes, "tokens")
    tokens = tokens or least(launch.named("too_long"), "tokens")
    if tokens is None and (blocks := least(launch.named("v0_blocks"), "blocks")):
        return blocks.size * (count(settings.flags, "--block-size") or 16)
    return size_of(tokens)


def _demand(scene: Evidence, settings: Settings, available: int | None) -> Demand:
    launch = scene.launch
    errors = launch.named("too_long")
    needed = size_of(most(errors, "needed"))
    longest = size_of(least(errors, "longest") or least(errors, "tokens"))
    if longest is None and having(errors, "no_length"):
        longest = 0
    if needed is None and available:
        needed = _implied_need(scene, settings, available)
    return Demand(settings, scene.shape, needed, longest, available, launch.value("hybrid_block_size", "tokens"))


def _implied_need(scene: Evidence, settings: Settings, available: int) -> int | None:
    """V0 counts plain tokens. V1's printed concurrency also knows about windows and state."""
    tokens, length = _tokens(scene, settings), count(settings.flags, LENGTH)
    counted = tokens / length if tokens and length else None
    printed = scene.launch.value("concurrency", "concurrency")
    concurrency = (counted or printed) if settings.regime == "v0" else (printed or counted)
    if not concurrency:
        return None
    passed = not scene.launch.saw("too_long") and (concurrency >= 1 or settings.regime != "v0")
    if passed:
        return min(int(available / concurrency), available - ROUNDING)
    return int((available + ROUNDING) / concurrency)


def _refusal(scene: Evidence, sizing: VllmSizing) -> Refusal | None:
    launch = scene.launch
    sized = sorted(launch.named(*_FIRST_PASS), key=lambda event: event.values["available"])[:1]
    if scene.root and scene.root.name in _REFUSALS:
        return Refusal(_REFUSALS[scene.root.name], (*launch.named("weights_end")[:1], *sized))
    overrun = sized and sized[0].values["available"] <= 0 and not sizing.pinned and not launch.saw(*_CACHE_EXISTS)
    if overrun or launch.value("v0_blocks", "blocks") == 0:
        return Refusal("no_room_for_kv", (*launch.named("weights_end")[:1], *sized))
    return None


def _rank_figures(scene: Evidence) -> tuple[Event, ...]:
    launch = scene.launch
    if sized := launch.named(*_FIRST_PASS):
        return tuple(sorted(sized, key=lambda event: event.values["available"]))
    return tuple(sorted(launch.named("weights_end"), key=lambda event: -event.values["weights"]))


def _levels(scene: Evidence, sizing: VllmSizing) -> tuple[tuple[Event, int], ...]:
    """Parameters are allocated as loading begins, although their size is only logged at its end."""
    launch, total, free = scene.launch, size_of(sizing.total), size_of(sizing.free)
    level = total - free if total and free else 0
    levels = [(event, level) for event in launch.events[:1] if level]
    cache = 0 if sizing.provisional else max(size_of(sizing.available) or 0, 0)
    overhead = (sizing.not_cache or 0) - (size_of(sizing.weights) or 0) - sizing.graphs_charged
    cache_lines = ("kv_extended",) if sizing.settings.regime == "extensible" else _CACHE_EXISTS
    graph_line = sizing.graphs.line if sizing.graphs else None
    steps = [
        (launch.named("weights_begin", "weights_from_scratch", "weights_end"), size_of(sizing.weights)),
        (launch.named(*_FIRST_PASS), max(overhead, 0)),
        (launch.named(*cache_lines), cache),
        ([event for event in launch.named("graphs_end") if event.line == graph_line], size_of(sizing.graphs)),
    ]
    taken = [(events[0], size) for events, size in steps if events and size]
    for event, size in sorted(taken, key=lambda step: launch.events.index(step[0])):
        level += size
        levels.append((event, level))
    return tuple(levels)


def _findings(scene: Evidence, sizing: VllmSizing, tokens: int | None) -> tuple[Finding, ...]:
    launch, found = scene.launch, []
    if tokens:
        found.append(findings.capacity(tokens, count(sizing.flags, LENGTH), launch.value("concurrency", "concurrency")))
    native = next((event.values["length"] for event in launch.named("context")), 0)
    if launch.saw("context_fitted") and (length := count(sizing.flags, LENGTH)) and length < native:
        found.append(Finding("context_cut", f"The context was cut from {native:,} to {length:,} tokens to fit."))
    if blocks := launch.value("graphs_capped", "blocks"):
        found.append(Finding("concurrency_cut", f"Only {blocks:,} blocks of state fit, and each request takes some."))
    roomier = next((proposal for proposal in roomier_cache(sizing) if proposal.modelled), None)
    if roomier and launch.pressure.filled_up and sizing.free and sizing.usable:
        unused = sizing.usable - (sizing.budget(sizing.settings.utilization) or 0)
        if unused > _WORTH_USING:
            summary = f"The cache filled up while {size_text(unused)} lay outside the budget."
            found.append(Finding("unused_memory", summary, roomier.changes))
    return tuple(found)
