"""vLLM's ledger: as logged, or as predicted for other flags."""

from gpumon.engines import figures
from gpumon.engines.evidence import Figure
from gpumon.engines.figures import assumed, derived, size_of
from gpumon.engines.vllm.footprint import Saving
from gpumon.engines.vllm.startup import VllmStartup
from gpumon.schema import Entry, Item


def logged_ledger(startup: VllmStartup) -> tuple[Entry, ...]:
    is_a_wish = (
        startup.available is not None and startup.available.line is None and not startup.has_cache
    )  # a mere flag
    return _ledger(startup, None if is_a_wish else size_of(startup.available), startup.saving({}), guessed=False)


def predicted_ledger(startup: VllmStartup, cache: int | None, saving: Saving) -> tuple[Entry, ...]:
    return _ledger(startup, cache, saving, guessed=startup.has_figures and startup.not_cache is None)


def _ledger(startup: VllmStartup, cache: int | None, saving: Saving, *, guessed: bool) -> tuple[Entry, ...]:
    total = size_of(startup.total)
    others, context = figures.before_start(startup.total, startup.free)
    weights = startup.weights or (assumed(startup.own_weights.likely) if guessed else None)
    if weights and saving.weights.likely:
        weights = (derived if startup.weights else assumed)(weights.size - saving.weights.likely)
    # The formulas give a saving, but not from which part of the overhead.
    activations = None if saving.overhead.likely else startup.activations
    graphs = startup.graphs if saving.graphs == 1 else None
    if graphs is None and (guessed or startup.graphs or startup.graphs_charged):
        graphs = (assumed if guessed else derived)(startup.own_graphs.likely * saving.graphs)

    not_cache, rest = startup.not_cache, None
    if guessed:
        not_cache = startup.taken.likely if startup.pinned else startup.own_budget - startup.own_cache.likely
    if not_cache is not None and weights:
        charged_others = (size_of(others) or 0) if startup.settings.regime == "early_v1" else 0
        named = weights.size + (size_of(activations) or 0) + startup.charged.likely * saving.graphs + charged_others
        rest = not_cache - saving.weights.likely - saving.overhead.likely - named
    soft = guessed or (startup.total and startup.total.origin == "assumed")
    unchanged = cache == size_of(startup.available)
    sized = startup.available if unchanged else (assumed if guessed else derived)(cache or 0)
    parts: dict[Item, Figure | None] = {
        "others": others,
        "weights": weights,
        "overhead": (assumed if soft else derived)(rest + context) if rest else None,
        "activations": activations,
        "kv": None if startup.provisional else sized,
        "graphs": graphs,
    }
    if startup.graphs and total and (overhead := parts["overhead"]):
        # The profile run's peak is not resident, so graphs that were captured have taken some of its room.
        over = sum(part.size for part in parts.values() if part) - total
        parts["overhead"] = overhead._replace(size=overhead.size - max(over, 0))
    return figures.ledger(parts, total if rest is not None and not startup.provisional else None)
