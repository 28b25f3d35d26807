"""From an SGLang launch's events to its figures."""

from collections.abc import Iterable

from msgspec.structs import replace

from gpumon.decode.event import Event
from gpumon.engines import names
from gpumon.engines.evidence import Evidence, Figure
from gpumon.engines.figures import count, count_or, derived, gib_of, gpu_total, least, most, size_of
from gpumon.engines.reading import Reading, capacity_finding
from gpumon.engines.sglang.cache import cell_bytes, slot_bytes
from gpumon.engines.sglang.defaults import Era, attention_replicas, media_reserve
from gpumon.engines.sglang.forward import SglangModel
from gpumon.engines.sglang.ledger import logged_ledger
from gpumon.engines.sglang.pools import requests_asked
from gpumon.engines.sglang.ranks import Rank, read_ranks
from gpumon.engines.sglang.refusals import is_unbalanced_at_draft, read_refusal
from gpumon.engines.sglang.settings import (
    BEAR_ON_MEMORY,
    CONTEXT,
    DRAFT_TOKENS,
    FRACTION,
    SPECULATION,
    TOKENS,
    Settings,
    read_settings,
)
from gpumon.model.cards import CARDS, Card, card_of_size
from gpumon.schema import Facts, Finding, Site
from gpumon.units import GIB, gib

_PRECISE_ENOUGH = GIB  # a smaller pool's two-place size says little about one token's
_LONG_CONTEXT = 131_072
_LARGE_TABLE = 2 * GIB  # nothing else is allocated between the weights and the pools
_MEDIA_PROCESS = 0.05  # of the GPU; the server's own process holds less while it is idle


def read(evidence: Evidence) -> Reading:
    launch, ranks = evidence.launch, read_ranks(evidence)
    logged_total = gpu_total(launch.named("oom", "gpu_total"))
    on_cpu = evidence.command_flags("sglang").get("--device") == "cpu"
    platform = evidence.platform.on_host() if on_cpu else evidence.platform
    settings = read_settings(evidence, _card(evidence, logged_total or platform.total))
    tokens = _tokens(evidence)
    model = _model(evidence, settings, ranks, logged_total, tokens)
    if _reserved_for_every_request(evidence, model):
        model = replace(model, settings=replace(settings, era=Era.V0_5_10))
    tightest = min(ranks, key=_least_free, default=None)
    facts = Facts(
        weights_gib=gib_of(model.weights) if model.weights and model.weights.origin == "logged" else None,
        kv_tokens=tokens,
        graphs_gib=gib_of(model.graphs),
        gpu_total_gib=gib_of(logged_total),
        free_at_start_gib=gib_of(model.start) if model.start and model.start.origin == "logged" else None,
        oom_request_gib=gib(evidence.oom.request) if evidence.oom and evidence.oom.request else None,
    )
    guessed = FRACTION in settings.guessed and launch.events
    capacity = size_of(model.total or model.start)
    share = (settings.fraction or 0) * settings.scale
    backed_later = _sized_after_capture(evidence, ranks)
    unbacked = backed_later and evidence.phase != "serving" and not model.hybrid
    loading = evidence.phase == "weights" or (evidence.phase == "draft" and settings.draft_loads_first)
    return Reading(
        model=model,
        version=launch.setup.engine_version,
        flags={flag: value for flag, value in settings.flags.items() if flag in BEAR_ON_MEMORY - settings.guessed},
        facts=facts,
        ledger=logged_ledger(evidence, model, tightest, backed_later=backed_later) if tightest else (),
        capacity=capacity,
        budget=int(model.start.size * share) if model.start and share > 0 and not guessed else None,
        levels=_levels(tightest, capacity) if tightest and capacity else (),
        rank_figures=tuple(rank.readings[-1] for rank in sorted(ranks, key=_least_free) if rank.readings),
        refusal=read_refusal(evidence, model),
        findings=_findings(evidence, model, tokens),
        cache_makes_room=not (unbacked or loading),
        suspect=_suspect(evidence, model),
        capped_by=TOKENS if TOKENS in settings.flags and model.is_capped else None,
        running_at_crash=_running_at_crash(evidence, model),
        state_limits_requests=launch.value("requests_cut", "slots_per_request") is not None,
    )


def _running_at_crash(evidence: Evidence, model: SglangModel) -> int | None:
    """In decoding each request asks for one token, or for its draft's."""
    crash = evidence.launch.latest("pool_exhausted")
    asked = crash.values.get("asked") if crash else None
    if crash and asked and evidence.mentions("verify") and (drafts := count(model.flags, DRAFT_TOKENS)):
        return int(asked // drafts)
    return asked if crash and "Decode" in crash.message else None


def _card(evidence: Evidence, total: Figure | None) -> Card | None:
    return replace(evidence.platform.card or card_of_size(total.size), total=total.size) if total else None


def _reserved_for_every_request(evidence: Evidence, model: SglangModel) -> bool:
    """Only 0.5.10's reservation turns a positive budget negative, so a later wording may come with its arithmetic."""
    overdrawn = (evidence.launch.value("no_slots", "rest") or 0) < 0 and model.left and model.own_budget.likely > 0
    return bool(overdrawn and model.flags.get(SPECULATION) and model.draft is None)


def _least_free(rank: Rank) -> tuple[int, float]:
    """Ranks are compared at the same step, since one may have logged further than another."""
    loaded = rank.first("weights_end")
    event = loaded or next(iter(rank.readings), None)
    return (0 if loaded else 1), event.values["free"] if event else float("inf")


def _firsts(ranks: Iterable[Rank], name: str, *, draft: bool = False) -> list[Event]:
    return [event for rank in ranks if (event := rank.first(name, draft=draft))]


def _largest(figures: Iterable[Figure | None]) -> Figure | None:
    return max(filter(None, figures), key=lambda figure: figure.size, default=None)


def _model(
    evidence: Evidence, settings: Settings, ranks: list[Rank], logged_total: Figure | None, tokens: int | None
) -> SglangModel:
    launch, shape, flags = evidence.launch, evidence.on.shape, settings.flags
    platform = evidence.platform.on_host() if settings.cpu else evidence.platform
    loaded, drafted = _firsts(ranks, "weights_end"), _firsts(ranks, "weights_end", draft=True)
    start, weights, left = least(_firsts(ranks, "weights_begin"), "free"), most(loaded, "size"), least(loaded, "free")
    if start is None and weights and left:
        start = derived(left.size + weights.size)
    if weights is None and start and left and start.size > left.size:  # the earliest releases do not say
        weights = derived(start.size - left.size)
    if drafted and not settings.draft_loads_last:
        left = least(drafted, "free")
    if start and left and (floor := launch.value("no_budget", "floor")):
        # Buffers that no line shows came off since; the engine's own minimum, rounded up to 0.001, has them.
        left = derived(min(left.size, start.size * (1.001 - floor) + (launch.value("media_reserve", "size") or 0)))
    total = logged_total or platform.total
    if total and start and total.origin == "assumed" and start.size > total.size:
        total = None
    slot = _logged_slot(evidence) or (slot_bytes(shape, flags) if shape else None)
    name = evidence.on.name
    by_name = shape is None and (names.is_hybrid(launch.value("weights_end", "type")) or names.is_hybrid(name))
    refusal = evidence.root if evidence.root and evidence.root.name != "exception" else launch.latest("request_refused")
    context = launch.value("summary", "context") or launch.value("short_pool", "context") or count(flags, CONTEXT)
    context = context or (shape.context.extended if shape and shape.context else None)
    per_request = launch.value("few_slots", "slots_per_request") or launch.value("requests_cut", "slots_per_request")
    earliest, latest = settings.releases
    on = replace(evidence.on, card=_card(evidence, total), release=earliest if earliest == latest else None)
    reserve = 0 if loaded else media_reserve(on, flags, settings.era)
    before_graphs = launch.value("graphs_begin", "free") if evidence.phase == "graphs" else None
    oom = evidence.oom
    return SglangModel(
        platform=platform.of_size(size_of(total)),
        on=on,
        name=name,
        flags={**flags, **({CONTEXT: context} if context else {})},
        guessed=settings.guessed,
        complete=settings.complete,
        releases=settings.releases,
        total=total,
        weights=weights,
        settings=settings,
        start=start if start and start.size > 0 else None,
        left=size_of(left) if start and start.size > 0 else None,
        draft=most(drafted, "size"),
        graphs=_largest(rank.total("graphs_end", "size") for rank in ranks),
        graphs_so_far=max(before_graphs - oom.free, 0) if before_graphs and oom and oom.free is not None else 0,
        media_reserve=launch.value("media_reserve", "size") or reserve,
        cell=_cell(evidence, settings, ranks, tokens),
        slot=slot or None,
        hybrid=bool(slot or by_name or per_request) or _shows_state(evidence),
        per_request=per_request,
        slots=_slots(evidence, per_request),
        tokens=tokens or (refusal.values.get("limit") if refusal else None) or _tokens_in_use(evidence),
        running=launch.value("summary", "running") or launch.value("requests_cut", "running"),
        spare=launch.value("summary", "free")
        or size_of(least(launch.named("graphs_end") if launch.ready else (), "free")),
        refusal=refusal,
        has_cache=_has_pools(evidence, settings),
        free_for_draft=size_of(least(_firsts(ranks, "weights_begin", draft=True), "free")),
        only_decodes=flags.get("--disaggregation-mode") == "decode"
        or evidence.mentions("disagg_decode|disaggregation/decode"),
        in_vision_attention=any("/attention/vision.py" in frame for frame in evidence.clues[-1:]),
        unequal_cards=_has_unequal_cards(evidence),
    )


def _has_pools(evidence: Evidence, settings: Settings) -> bool:
    launch = evidence.launch
    at_draft = not settings.draft_loads_first and (evidence.phase == "draft" or is_unbalanced_at_draft(evidence))
    allocating = evidence.phase == "kv_cache" and evidence.oom is not None
    later = evidence.phase in ("graphs", "warmup", "serving", "sleep")
    return (
        at_draft or allocating or later or launch.ready or launch.saw("pools_end", "pool_exhausted", "request_refused")
    )


def _shows_state(evidence: Evidence) -> bool:
    launch = evidence.launch
    fullest, floor = launch.pressure.fullest, launch.value("no_budget", "floor")
    # With the weights inside the budget, only a state can have used it up.
    below_fraction = floor is not None and floor < launch.value("no_budget", "fraction") - 0.01
    in_use = fullest is not None and fullest.state_usage is not None
    exhausted = launch.value("pool_exhausted", "state") is not None
    return in_use or exhausted or below_fraction or launch.saw("state_pool", "no_slots")


def _slots(evidence: Evidence, per_request: int | None) -> int | None:
    launch = evidence.launch
    running = launch.value("requests_cut", "running")
    logged = launch.value("few_slots", "slots"), launch.value("state_pool", "slots")
    return next(
        (slots for slots in logged if slots is not None), running * per_request if running and per_request else None
    )


def _tokens_in_use(evidence: Evidence) -> int | None:
    fullest = evidence.launch.pressure.fullest
    usage = fullest.kv_usage if fullest else None
    return int(fullest.tokens / usage) if fullest and fullest.tokens and usage and usage > 0.5 else None


def _has_unequal_cards(evidence: Evidence) -> bool:
    """Two figures that are each what an empty desktop card has free are likelier that than a neighbour."""
    launch = evidence.launch
    if not launch.saw("unbalanced") or is_unbalanced_at_draft(evidence):
        return False
    if launch.saw("unequal_gpus"):
        return True
    sizes = [launch.value("unbalanced", key) for key in ("poorest", "local")]
    desktop = [card.total for card in CARDS if card.name.startswith("RTX") and card.total < 33 * GIB]
    return all(size and any(0.2 * GIB < total - size < 1.2 * GIB for total in desktop) for size in sizes)


def _suspect(evidence: Evidence, model: SglangModel) -> Site | None:
    launch, oom = evidence.launch, evidence.oom
    graph = launch.value("graphs_begin", "graph") or ""
    takes_media = evidence.site == "encoder" or launch.saw("media_pool", "media_retried")
    if oom and oom.total and takes_media and oom.neighbours > _MEDIA_PROCESS * oom.total:
        return "media"
    if evidence.phase == "graphs":
        by_tokens = any(
            "num" in event.message.partition("avail_mem")[0] for event in launch.named("graphs_progress")[-1:]
        )
        return "prefill_graphs" if "prefill" in graph or "piecewise" in graph or by_tokens else "graphs"
    if evidence.phase == "serving" and evidence.mentions(r"logits_processor\.py") and oom and (oom.request or 0) > GIB:
        return "prompt_logprobs"
    long_context = count_or(model.flags, CONTEXT, 0) > _LONG_CONTEXT
    if evidence.phase == "kv_cache" and oom and model.has_figures and CONTEXT not in model.flags:
        long_context = oom.held > model.own_weights.likely + model.own_budget.likely + _LARGE_TABLE
    if evidence.phase == "warmup" and launch.saw("listening"):
        return None  # the server's own request has a handful of tokens
    if evidence.phase in ("kv_cache", "warmup") and long_context:
        return "request_table" if evidence.phase == "kv_cache" else "workspace"
    return "forward" if evidence.phase in ("warmup", "serving") else None


def _tokens(evidence: Evidence) -> int | None:
    launch = evidence.launch
    for name in ("summary", "kv_backed", "short_pool", "window_pools"):
        if (figure := least(launch.named(name), "tokens")) and figure.size > 0:
            return figure.size
    return size_of(most(launch.named("kv_pool"), "tokens"))


def _cell(evidence: Evidence, settings: Settings, ranks: list[Rank], tokens: int | None) -> int | None:
    pool = _largest(rank.total("kv_pool", "keys", "values", draft=False) for rank in ranks)
    sized_for = size_of(most(evidence.launch.named("kv_pool"), "tokens")) or tokens
    if pool and sized_for and (pool.size >= _PRECISE_ENOUGH or (evidence.on.shape is None and pool.size)):
        return max(pool.size // sized_for, 1)
    era = Era.V1_0 if evidence.launch.saw("window_pools") else settings.era  # in which any model may have such a pool
    return cell_bytes(evidence.on.shape, settings.flags, era) if evidence.on.shape else None


def _logged_slot(evidence: Evidence) -> int | None:
    launch = evidence.launch
    if (pool := launch.latest("state_pool")) and pool.values.get("slots", 0) > 0:
        return int((pool.values["conv"] + pool.values["ssm"]) // (pool.values["slots"] + 1))
    slot: int | None = launch.value("no_slots", "slot")
    return slot


def _sized_after_capture(evidence: Evidence, ranks: list[Rank]) -> bool:
    """0.5.16 words the reservation like an allocation, but the free memory does not fall by it."""
    if evidence.launch.saw("kv_reserved", "kv_backed"):
        return True
    for rank in ranks:
        loaded, done = rank.first("weights_end"), rank.first("pools_end")
        pool = size_of(rank.total("kv_pool", "keys", "values", draft=False)) or 0
        if loaded and done and pool > GIB and loaded.values["free"] - done.values["free"] < pool / 2:
            return True
    return False


def _levels(rank: Rank, capacity: int) -> tuple[tuple[Event, int], ...]:
    """Parameters are allocated as loading begins, although their size is only logged at its end."""
    readings, levels = rank.readings, []
    for event, after in zip(readings, [*readings[1:], *readings[-1:]], strict=True):
        loading = (event.name, after.name) == ("weights_begin", "weights_end")
        levels.append((event, capacity - (after if loading else event).values["free"]))
    return tuple(levels)


def _findings(evidence: Evidence, model: SglangModel, tokens: int | None) -> tuple[Finding, ...]:
    launch, context = evidence.launch, count(model.flags, CONTEXT)
    replicas = count(model.flags, "--dp-size") or attention_replicas(model.flags)
    found = [capacity_finding(tokens, context, None, model.running, replicas)] if tokens else []
    if tokens and context and tokens < context:
        summary = (
            f"The pool holds {tokens:,} tokens, so requests longer than that are refused; the context is {context:,}."
        )
        found.append(Finding("pool_below_context", summary))
    asked = requests_asked(model.flags)
    running = launch.value("summary", "running") or launch.value("requests_cut", "running")
    if running is not None and running < asked:
        found.append(Finding("concurrency_cut", f"Only {running} requests can run at once, of the {asked} asked for."))
    return tuple(found)
