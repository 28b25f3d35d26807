"""Would this launch fit on another card? An engine fills whatever it gets, so its sizing is run again for that card."""

from dataclasses import dataclass

from gpumon.diagnose.analysis import pick_launch
from gpumon.diagnose.examination import Examination
from gpumon.diagnose.findings import sampling_gap
from gpumon.diagnose.solver import has_values
from gpumon.engines.changes import NEED_COMMAND, NEED_GPU, NEEDS_CONSENT, as_changed
from gpumon.engines.sizing import Prediction
from gpumon.model.cards import Card
from gpumon.run.run import Run
from gpumon.schema import Change, Entry, Verdict
from gpumon.units import GIB, size_text


@dataclass(frozen=True)
class Transfer:
    verdict: Verdict  # "may_fit" means with `changes`
    summary: str
    kv_tokens: int | None = None
    changes: tuple[Change, ...] = ()
    missing: tuple[str, ...] = ()


def on_card(run: Run, number: int | None, card: Card) -> Transfer:
    _, case = pick_launch(run, number)
    if case.reading is None:
        return _by_peak(run, case, card)
    sizing = case.reading.sizing.on_card(card) if case.scene.oom is None else None
    if sizing is None:
        return _without_sizing(case, card)
    prediction = sizing.predict({})
    if prediction.failure is None:
        before = case.reading.sizing.predict({}).unmet
        if lost := [how for flag, how in prediction.unmet.items() if flag not in before]:
            summary = f"It starts{_cache(case, prediction)}, but {', and '.join(lost)}."
            return Transfer("cannot_fit", summary, _tokens(case, prediction))
        return Transfer("fits", f"It fits as it is{_cache(case, prediction)}.", _tokens(case, prediction))
    advice = sizing.advise(prediction.failure)
    for fix in case.fixes_for(advice, sizing):
        same_model = NEEDS_CONSENT.isdisjoint(change.flag for change in fix.changes)
        if same_model and has_values(fix.changes) and (fix.ledger or prediction.failure == "context_too_long"):
            fixed = sizing.predict(as_changed(fix.changes))
            summary = f"{advice.summary} It fits with other flags{_cache(case, fixed)}. {fix.note or ''}".strip()
            return Transfer("may_fit", summary, _tokens(case, fixed), fix.changes)
    return Transfer("cannot_fit", advice.summary)


def _without_sizing(case: Examination, card: Card) -> Transfer:
    weights = case.reading.facts.weights_gib if case.reading else None
    if weights and weights * GIB > card.total:
        return Transfer("cannot_fit", f"The weights alone take {weights:.2f} GiB of {size_text(card.total)}.")
    missing = "a run on a GPU that gets as far as sizing its cache"
    if case.reading and case.reading.capacity is None:
        missing = NEED_GPU
    elif case.reading and case.reading.budget is None:
        missing = NEED_COMMAND
    return Transfer("unknown", "The log does not say what the engine needs besides its cache.", missing=(missing,))


def _kv_gib(entries: tuple[Entry, ...]) -> float:
    return next((entry.gib for entry in entries if entry.item == "kv"), 0.0)


def _tokens(case: Examination, prediction: Prediction) -> int | None:
    """The run's own tokens scale with its cache, whatever the model's layers are like."""
    assert case.reading
    tokens, before = case.reading.facts.kv_tokens, _kv_gib(case.reading.ledger)
    return prediction.kv_tokens or (int(tokens * _kv_gib(prediction.ledger) / before) if tokens and before else None)


def _cache(case: Examination, prediction: Prediction) -> str:
    tokens = _tokens(case, prediction)
    return f", with a cache of {_kv_gib(prediction.ledger):.2f} GiB" + (f" (about {tokens:,} tokens)" if tokens else "")


def _by_peak(run: Run, case: Examination, card: Card) -> Transfer:
    hardware = run.hardware
    own = [hardware.used_by_engine[gpu.index].peak() or 0 for gpu in hardware.engine_gpus()]
    # Device samples catch spikes that the slower process lists miss; what others held throughout is taken off.
    rises = [
        (used.peak() or 0) - min(used.values) for gpu in hardware.engine_gpus() if (used := hardware.used[gpu.index])
    ]
    if not rises or case.scene.oom:
        missing = "a run that does not run out of memory" if case.scene.oom else "GPU samples: record it with --record"
        return Transfer("unknown", "Its peak is not known.", missing=(missing,))
    peak = max(*own, *rises)
    if peak <= card.total and (gap := sampling_gap(run, case.scene.launch)):
        return Transfer("unknown", f"{gap}, so its peak is not known.", missing=("a run that is sampled throughout",))
    verdict: Verdict = "fits" if peak <= card.total else "cannot_fit"
    return Transfer(verdict, f"Its sampled peak is {size_text(peak)}, and the card has {size_text(card.total)}.")
