"""Would this launch fit on another card? An engine fills whatever it gets, so its sizing is run again for that card."""

from msgspec import Struct

from gpumon.command.edits import has_values
from gpumon.diagnose.analysis import pick_launch
from gpumon.diagnose.examination import Examination
from gpumon.diagnose.findings import sampling_gap
from gpumon.diagnose.fixes import as_changed
from gpumon.engines.forward import NEED_COMMAND, NEED_GPU, Prediction
from gpumon.engines.shortage import Shortage
from gpumon.model.cards import Card
from gpumon.run.run import Run
from gpumon.schema import Change, Entry, Verdict
from gpumon.units import GIB, size_text


class Transfer(Struct, frozen=True):
    verdict: Verdict  # "may_fit" means with `changes`
    summary: str
    kv_tokens: int | None = None
    changes: tuple[Change, ...] = ()
    missing: tuple[str, ...] = ()


def on_card(run: Run, number: int | None, card: Card) -> Transfer:
    _, exam = pick_launch(run, number)
    if exam.reading is None:
        return _by_peak(run, exam, card)
    model = exam.reading.model.on_card(card) if exam.evidence.oom is None else None
    if model is None:
        return _without_sizing(exam, card)
    prediction, failed = (
        model.predict({}),
        next((each for each in model.trial({}).checks if each.spare.likely < 0 and each.resource != "headroom"), None),
    )
    if failed is None:
        before = exam.reading.model.predict({}).unmet
        if lost := [how for flag, how in prediction.unmet.items() if flag not in before]:
            summary = f"It starts{_cache(exam, prediction)}, but {', and '.join(lost)}."
            return Transfer("cannot_fit", summary, _tokens(exam, prediction))
        return Transfer("fits", f"It fits as it is{_cache(exam, prediction)}.", _tokens(exam, prediction))
    short = model.facing(Shortage(failed.cause, failed.resource, predicted=True))
    for fix in exam.fixes(short, only=lambda lever: not lever.needs_consent):
        if has_values(fix.changes):
            fixed = model.predict(as_changed(fix.changes))
            summary = f"{exam.describe(short)} It fits with other flags{_cache(exam, fixed)}. {fix.note or ''}".strip()
            return Transfer("may_fit", summary, _tokens(exam, fixed), fix.changes)
    return Transfer("cannot_fit", exam.describe(short))


def _without_sizing(exam: Examination, card: Card) -> Transfer:
    weights = exam.reading.facts.weights_gib if exam.reading else None
    if weights and weights * GIB > card.total:
        return Transfer("cannot_fit", f"The weights alone take {weights:.2f} GiB of {size_text(card.total)}.")
    missing = "a run on a GPU that gets as far as sizing its cache"
    if exam.reading and exam.reading.capacity is None:
        missing = NEED_GPU
    elif exam.reading and exam.reading.budget is None:
        missing = NEED_COMMAND
    return Transfer("unknown", "The log does not say what the engine needs besides its cache.", missing=(missing,))


def _kv_gib(entries: tuple[Entry, ...]) -> float:
    return next((entry.gib for entry in entries if entry.item == "kv"), 0.0)


def _tokens(exam: Examination, prediction: Prediction) -> int | None:
    """The run's own tokens scale with its cache, whatever the model's layers are like."""
    assert exam.reading
    tokens, before = exam.reading.facts.kv_tokens, _kv_gib(exam.reading.ledger)
    return prediction.kv_tokens or (int(tokens * _kv_gib(prediction.ledger) / before) if tokens and before else None)


def _cache(exam: Examination, prediction: Prediction) -> str:
    tokens = _tokens(exam, prediction)
    return f", with a cache of {_kv_gib(prediction.ledger):.2f} GiB" + (f" (about {tokens:,} tokens)" if tokens else "")


def _by_peak(run: Run, exam: Examination, card: Card) -> Transfer:
    hardware = run.hardware
    own = [hardware.used_by_engine[gpu.index].peak() or 0 for gpu in hardware.engine_gpus()]
    # Device samples catch spikes that the slower process lists miss; what others held throughout is taken off.
    rises = [
        (used.peak() or 0) - min(used.values) for gpu in hardware.engine_gpus() if (used := hardware.used[gpu.index])
    ]
    if not rises or exam.evidence.oom:
        missing = (
            "a run that does not run out of memory" if exam.evidence.oom else "GPU samples: record it with --record"
        )
        return Transfer("unknown", "Its peak is not known.", missing=(missing,))
    peak = max(*own, *rises)
    if peak <= card.total and (gap := sampling_gap(run, exam.evidence.launch)):
        return Transfer("unknown", f"{gap}, so its peak is not known.", missing=("a run that is sampled throughout",))
    verdict: Verdict = "fits" if peak <= card.total else "cannot_fit"
    return Transfer(verdict, f"Its sampled peak is {size_text(peak)}, and the card has {size_text(card.total)}.")
