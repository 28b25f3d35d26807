"""SGLang's ledger: as logged, or as predicted for other flags."""

from gpumon.engines import figures
from gpumon.engines.evidence import Evidence, Figure
from gpumon.engines.figures import assumed, derived, size_of
from gpumon.engines.sglang.pools import Pools
from gpumon.engines.sglang.ranks import Rank
from gpumon.engines.sglang.startup import SglangStartup, Start
from gpumon.schema import Entry, Item
from gpumon.units import GIB


def logged_ledger(evidence: Evidence, startup: SglangStartup, rank: Rank, *, backed_later: bool) -> tuple[Entry, ...]:
    kv = rank.total("kv_backed", "size") if backed_later else rank.total("kv_pool", "keys", "values")
    tokens = evidence.launch.value("kv_backed", "tokens")
    if not size_of(kv) and startup.cell and tokens:
        kv = derived(tokens * startup.cell)
    state = rank.total("state_pool", "conv", "ssm", "speculative")
    if kv is None and state is None and startup.slot and startup.left is not None and startup.has_figures:
        pools = startup.own_start.pools
        if _came_to(pools, evidence, rank):
            kv, state = derived(pools.kv), derived(pools.state)
    parts: dict[Item, Figure | None] = {
        "weights": startup.weights,
        "draft": startup.draft,
        "kv": kv,
        "state": state,
        "graphs": startup.graphs,
    }
    taken = startup.start.size - rank.readings[-1].values["free"] if startup.start and rank.readings else 0
    rest = taken - sum(max(part.size, 0) for part in parts.values() if part)
    if startup.draft and rest < -GIB / 4 and evidence.launch.saw("summary"):
        # It has let go of the embedding and head that it shares with the target.
        parts["draft"] = derived(startup.draft.size + rest)
    return _entries(startup, startup.start, parts, max(rest, 0))


def predicted_ledger(startup: SglangStartup, start: Start) -> tuple[Entry, ...]:
    pools, held = start.pools, start.held
    figure = assumed if startup.left is None else derived
    weights = startup.weights or assumed(startup.own_weights.likely)
    draft = held.draft_kept + held.draft_cell * (pools.tokens or 0)
    graphs = startup.graphs if held.graphs.likely == size_of(startup.graphs) else assumed(held.graphs.likely)
    parts: dict[Item, Figure | None] = {
        "weights": figure(weights.size - held.weights_saved.likely) if held.weights_saved.likely else weights,
        "draft": figure(draft if startup.draft_loads_last else held.draft_peak.likely),
        "kv": figure(pools.kv),
        "state": figure(pools.state),
        "graphs": graphs if pools.viable else None,
    }
    rest = 0 if startup.spare is None else max(startup.own_start.spare - startup.spare, 0)
    return _entries(startup, startup.start or assumed(startup.basis.likely), parts, int(rest))


def _came_to(pools: Pools, evidence: Evidence, rank: Rank) -> bool:
    """Whether the launch sized these pools, although no line gives them."""
    if evidence.root and evidence.oom is None:
        return not pools.viable  # pools that fit are not those that it refused
    return bool(evidence.root or rank.first("pools_end"))


def _entries(
    startup: SglangStartup, free: Figure | None, parts: dict[Item, Figure | None], rest: int
) -> tuple[Entry, ...]:
    total = startup.total
    others, context = figures.before_start(total, free)
    if total and free and free.origin == "assumed":
        others = Figure(startup.platform.in_use_at_start or 0, "sampled")
        context = total.size - free.size - others.size
    soft = total and free and "assumed" in (total.origin, free.origin)
    loaded: dict[Item, Figure | None] = {"others": others, "weights": parts["weights"], "draft": parts["draft"]}
    ordered = {**loaded, "overhead": (assumed if soft else derived)(context + rest), **parts}
    return figures.ledger(ordered, size_of(total or free) if parts["weights"] and free else None)
