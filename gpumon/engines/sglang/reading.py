"""From an SGLang launch's events to its figures."""

import re
from collections.abc import Iterable
from dataclasses import replace

from gpumon.decode.event import Event
from gpumon.engines import findings
from gpumon.engines.evidence import Evidence, Figure
from gpumon.engines.figures import count, derived, gib_of, gpu_total, least, most, size_of
from gpumon.engines.oom import OOM_CAUSES
from gpumon.engines.reading import Reading, Refusal
from gpumon.engines.sglang.cache import cell_bytes, draft_head, slot_bytes
from gpumon.engines.sglang.defaults import Era
from gpumon.engines.sglang.pools import Pools, requests_asked
from gpumon.engines.sglang.ranks import Rank, read_ranks
from gpumon.engines.sglang.serving import roomier_pool
from gpumon.engines.sglang.settings import CONTEXT, DRAFT_PATH, SPECULATION, Settings, read_settings
from gpumon.engines.sglang.sizing import Crash, SglangSizing
from gpumon.schema import Cause, Entry, Facts, Finding
from gpumon.units import GIB, gib, size_text

_HYBRID = re.compile(r"Qwen3_?5|Qwen3Next|NemotronH|Mamba|FalconH1|KimiLinear|Lfm2|Hybrid|JetNemotron")
_PRECISE_ENOUGH = GIB  # a smaller pool's two-place size says little about one token's
_REFUSED_BELOW_LIMIT = 8  # requests are refused a few tokens short of the limit


def read(scene: Evidence) -> Reading:
    launch, settings, ranks = scene.launch, read_settings(scene), read_ranks(scene)
    logged_total = gpu_total(launch.named("oom", "gpu_total"))
    tokens = _tokens(scene)
    sizing = _sizing(scene, settings, ranks, logged_total, tokens)
    if _reserved_for_every_request(scene, sizing):
        sizing = replace(sizing, settings=replace(settings, era=Era.V0_5_10))
    tightest = min(ranks, key=_least_free, default=None)
    facts = Facts(
        weights_gib=gib_of(sizing.weights),
        kv_tokens=tokens,
        graphs_gib=gib_of(sizing.graphs),
        gpu_total_gib=gib_of(logged_total),
        free_at_start_gib=gib_of(sizing.start) if sizing.start and sizing.start.origin == "logged" else None,
        oom_request_gib=gib(scene.oom.request) if scene.oom and scene.oom.request else None,
    )
    capacity = size_of(sizing.total or sizing.start)
    share = (settings.fraction or 0) * settings.scale
    return Reading(
        sizing=sizing,
        version=launch.setup.engine_version,
        facts=facts,
        ledger=_ledger(scene, sizing, tightest),
        capacity=capacity,
        budget=int(sizing.start.size * share) if sizing.start and share > 0 else None,
        levels=_levels(tightest, capacity) if tightest and capacity else (),
        rank_figures=tuple(rank.readings[-1] for rank in sorted(ranks, key=_least_free) if rank.readings),
        refusal=_refusal(scene, sizing),
        findings=_findings(scene, sizing, tokens),
    )


def _reserved_for_every_request(scene: Evidence, sizing: SglangSizing) -> bool:
    """Only 0.5.10's reservation turns a positive budget negative, so a later wording may come with its arithmetic."""
    overdrawn = (scene.launch.value("no_slots", "rest") or 0) < 0 < (sizing.budget(sizing.flags) or 0)
    return overdrawn and bool(sizing.flags.get(SPECULATION)) and sizing.draft is None


def _least_free(rank: Rank) -> tuple[int, float]:
    """Ranks are compared at the same step, since one may have logged further than another."""
    loaded = rank.first("weights_end")
    event = loaded or next(iter(rank.readings), None)
    return (0 if loaded else 1), event.values["free"] if event else float("inf")


def _firsts(ranks: Iterable[Rank], name: str, *, draft: bool = False) -> list[Event]:
    return [event for rank in ranks if (event := rank.first(name, draft=draft))]


def _largest(figures: Iterable[Figure | None]) -> Figure | None:
    return max(filter(None, figures), key=lambda figure: figure.size, default=None)


def _sizing(
    scene: Evidence, settings: Settings, ranks: list[Rank], logged_total: Figure | None, tokens: int | None
) -> SglangSizing:
    launch, shape, flags = scene.launch, scene.shape, settings.flags
    platform = scene.platform.on_host() if settings.cpu else scene.platform
    loaded, drafted = _firsts(ranks, "weights_end"), _firsts(ranks, "weights_end", draft=True)
    start, weights, left = least(_firsts(ranks, "weights_begin"), "free"), most(loaded, "size"), least(loaded, "free")
    if start is None and weights and left:
        start = derived(left.size + weights.size)
    if drafted and not settings.draft_loads_last:
        left = least(drafted, "free")
    if start and left and (floor := launch.value("no_budget", "floor")):
        # Buffers that no line shows came off since; the engine's own minimum, rounded up to 0.001, has them.
        left = derived(min(left.size, start.size * (1.001 - floor) + (launch.value("media_reserve", "size") or 0)))
    total = logged_total or platform.total
    if total and start and total.origin == "assumed" and start.size > total.size:
        total = None
    slot = _logged_slot(scene) or (slot_bytes(shape, flags) if shape else None)
    own_head = shape and flags.get(SPECULATION) in ("EAGLE", "NEXTN") and flags.get(DRAFT_PATH) in (None, launch.model)
    hybrid_name = _HYBRID.search(launch.value("weights_end", "type") or "")
    hybrid = bool(slot or hybrid_name) or launch.saw("state_pool", "no_slots")
    context = launch.value("summary", "context") or launch.value("short_pool", "context") or count(flags, CONTEXT)
    return SglangSizing(
        settings=settings,
        platform=platform,
        shape=shape,
        total=total,
        checkpoint=scene.checkpoint,
        start=start if start and start.size > 0 else None,
        left=size_of(left),
        weights=weights,
        draft=most(drafted, "size"),
        head=draft_head(shape, flags) if shape and own_head else None,
        graphs=_largest(rank.total("graphs_end", "size") for rank in ranks),
        media_reserve=launch.value("media_reserve", "size") or 0,
        cell=_cell(scene, settings, ranks, tokens),
        slot=slot if slot or not hybrid else None,
        hybrid=hybrid,
        logged_per_request=launch.value("few_slots", "slots_per_request")
        or launch.value("requests_cut", "slots_per_request"),
        context=context or (shape.max_length if shape else None),
        sized_after_capture=_sized_after_capture(scene, ranks),
        crowd=launch.pressure.running,
        refusal=scene.root if scene.root and scene.root.name != "exception" else launch.latest("request_refused"),
        crash=_crash(scene, ranks),
    )


def _tokens(scene: Evidence) -> int | None:
    launch = scene.launch
    for name in ("summary", "kv_backed", "short_pool", "window_pools"):
        if figure := least(launch.named(name), "tokens"):
            return figure.size
    return size_of(most(launch.named("kv_pool"), "tokens"))


def _cell(scene: Evidence, settings: Settings, ranks: list[Rank], tokens: int | None) -> int | None:
    pool = _largest(rank.total("kv_pool", "keys", "values", draft=False) for rank in ranks)
    sized_for = size_of(most(scene.launch.named("kv_pool"), "tokens")) or tokens
    if pool and sized_for and (pool.size >= _PRECISE_ENOUGH or (scene.shape is None and pool.size)):
        return max(pool.size // sized_for, 1)
    return cell_bytes(scene.shape, settings.flags) if scene.shape else None


def _logged_slot(scene: Evidence) -> int | None:
    launch = scene.launch
    if (pool := launch.latest("state_pool")) and pool.values.get("slots", 0) > 0:
        return int((pool.values["conv"] + pool.values["ssm"]) // (pool.values["slots"] + 1))
    slot: int | None = launch.value("no_slots", "slot")
    return slot


def _sized_after_capture(scene: Evidence, ranks: list[Rank]) -> bool:
    """0.5.16 words the reservation like an allocation, but the free memory does not fall by it."""
    if scene.launch.saw("kv_reserved", "kv_backed"):
        return True
    for rank in ranks:
        loaded, done = rank.first("weights_end"), rank.first("pools_end")
        pool = size_of(rank.total("kv_pool", "keys", "values", draft=False)) or 0
        if loaded and done and pool > GIB and loaded.values["free"] - done.values["free"] < pool / 2:
            return True
    return False


def _crash(scene: Evidence, ranks: list[Rank]) -> Crash | None:
    cause = OOM_CAUSES.get(scene.phase)
    if scene.oom is None or cause is None:
        return None
    graph = scene.launch.value("graphs_begin", "graph") or ""
    before_graphs = scene.launch.value("graphs_begin", "free") if cause == "graph_capture_oom" else None
    return Crash(
        cause,
        scene.oom,
        in_prefill_graphs="prefill" in graph or "piecewise" in graph or scene.mentions("piecewise|prefill_cuda_graph"),
        in_adapters=scene.mentions("/lora/"),
        graphs_so_far=before_graphs - scene.oom.free if before_graphs and scene.oom.free is not None else 0,
        free_for_draft=size_of(least(_firsts(ranks, "weights_begin", draft=True), "free")),
    )


def _refusal(scene: Evidence, sizing: SglangSizing) -> Refusal | None:
    event = sizing.refusal
    if event is None:
        return None
    budget = sizing.budget(sizing.flags)
    if budget is None:
        budget = event.values.get("rest")
    # With no figures, speculative state is the likelier eater: it is charged for every request at once.
    state_fills_budget = sizing.hybrid and (bool(sizing.flags.get(SPECULATION)) if budget is None else budget > 0)
    causes: dict[str, Cause | None] = {
        "unbalanced": "gpu_in_use",
        "no_budget": "state_cache_too_large" if state_fills_budget and budget else "no_room_for_kv",
        "no_pool": "state_cache_too_large" if state_fills_budget else "no_room_for_kv",
        "no_slots": "state_cache_too_large" if budget is None or budget > 0 else "no_room_for_kv",
        "few_slots": "state_cache_too_large" if sizing.hybrid or "slots" in event.values else None,
        "window_pool_too_large": "no_room_for_kv",
        "request_refused": "context_too_long" if _pool_sets_limit(event, sizing.context) else None,
    }
    cause = causes.get(event.name)
    lines = {figure.line for figure in (sizing.start, sizing.weights) if figure}
    return Refusal(cause, (*(each for each in scene.launch.events if each.line in lines), event)) if cause else None


def _pool_sets_limit(event: Event, context: int | None) -> bool:
    limit = event.values.get("limit", 0)
    if context:
        return bool(limit + _REFUSED_BELOW_LIMIT < context and event.values.get("length", 0) <= context)
    return all(-limit % round_size > _REFUSED_BELOW_LIMIT for round_size in (1000, 1024))


def _ledger(scene: Evidence, sizing: SglangSizing, rank: Rank | None) -> tuple[Entry, ...]:
    if rank is None:
        return ()
    kv = rank.total("kv_backed", "size") if sizing.sized_after_capture else rank.total("kv_pool", "keys", "values")
    tokens = scene.launch.value("kv_backed", "tokens")
    if not size_of(kv) and sizing.cell and tokens:
        kv = derived(tokens * sizing.cell)
    state = rank.total("state_pool", "conv", "ssm", "speculative")
    start = sizing.run(sizing.flags)
    if kv is None and state is None and start and sizing.slot and _came_to(start.pools, scene, rank):
        kv, state = derived(start.pools.kv), derived(start.pools.state)
    parts = (sizing.weights, sizing.draft, kv, state, sizing.graphs)
    taken = sizing.start.size - rank.readings[-1].values["free"] if sizing.start and rank.readings else 0
    rest, draft = taken - sum(max(part.size, 0) for part in parts if part), sizing.draft
    if draft and rest < -GIB / 4 and scene.launch.saw("summary"):
        draft = derived(draft.size + rest)  # it has let go of the embedding and head that it shares with the target
    return sizing.entries(draft=draft, kv=kv, state=state, graphs=sizing.graphs, rest=max(rest, 0))


def _came_to(pools: Pools, scene: Evidence, rank: Rank) -> bool:
    """Whether the launch sized these pools, although no line gives them."""
    if scene.root and scene.oom is None:
        return not pools.viable  # pools that fit are not those that it refused
    return bool(scene.root or rank.first("pools_end"))


def _levels(rank: Rank, capacity: int) -> tuple[tuple[Event, int], ...]:
    """Parameters are allocated as loading begins, although their size is only logged at its end."""
    readings, levels = rank.readings, []
    for event, after in zip(readings, [*readings[1:], *readings[-1:]], strict=True):
        loading = (event.name, after.name) == ("weights_begin", "weights_end")
        levels.append((event, capacity - (after if loading else event).values["free"]))
    return tuple(levels)


def _findings(scene: Evidence, sizing: SglangSizing, tokens: int | None) -> tuple[Finding, ...]:
    launch, context = scene.launch, sizing.context
    found = [findings.capacity(tokens, context, None)] if tokens else []
    roomier = next((each.changes for each in roomier_pool(sizing) if each.changes[0].new is not None), ())
    if tokens and context and tokens < context:
        summary = (
            f"The pool holds {tokens:,} tokens, so requests longer than that are refused; the context is {context:,}."
        )
        found.append(Finding("pool_below_context", summary, roomier))
    asked = requests_asked(sizing.flags)
    running = launch.value("summary", "running") or launch.value("requests_cut", "running")
    if running is not None and running < asked:
        found.append(Finding("concurrency_cut", f"Only {running} requests can run at once, of the {asked} asked for."))
    free = launch.value("summary", "free")
    if roomier and free and launch.pressure.filled_up:
        found.append(Finding("unused_memory", f"The pool filled up while {size_text(free)} lay outside it.", roomier))
    return tuple(found)
