"""Carries what an earlier run measured over to a plan with other flags.

The earlier run is planned as if it were yet to come, and the formulas are corrected until they give what it logged.
"""

from msgspec.structs import replace

from gpumon.command.syntax import Kind
from gpumon.command.values import json_object
from gpumon.diagnose.analysis import pick_launch
from gpumon.diagnose.examination import Examination
from gpumon.diagnose.rehearsal import Rehearsal
from gpumon.engines.figures import count_or
from gpumon.engines.forward import ForwardModel
from gpumon.engines.reading import Reading
from gpumon.engines.registry import dialect_of, syntax_of
from gpumon.errors import InputError
from gpumon.model.cards import Card, card_of_size, find_card, split_count
from gpumon.model.measured import Measured
from gpumon.model.settings import element_bytes
from gpumon.model.shape import Shape, uniform_shape
from gpumon.run.run import Run
from gpumon.schema import Change, Item
from gpumon.units import GIB, size_text

_ROUNDS = 6
_SAME_MODEL = 1.3  # the most that its logged weights may differ from its files' by, as a factor
_SAME_CARD = 0.1  # of its size
_MOST_RISK = 0.2
_USUAL_OVERHEAD = 1.5 * GIB


def with_measurements(rehearsal: Rehearsal, earlier: Run, name: str, gpus: list[str]) -> tuple[Rehearsal, Card]:
    """The same launch under the earlier run's release, with its figures; and the card that it ran on."""
    _, exam = pick_launch(earlier, None)
    reading = exam.reading
    if reading is None or exam.dialect is None or exam.dialect.name != rehearsal.engine:
        raise InputError(f"{name} holds no run of {dialect_of(rehearsal.engine).title}")
    if not reading.facts.weights_gib:
        raise InputError(f"{name} ends before the weights were loaded, so it measured nothing")
    own_weights, rehearsal = rehearsal.hints.weights, _with_files(rehearsal, exam, reading)
    card = _card(exam, reading, rehearsal, gpus)
    as_run = _as_run(rehearsal, exam, reading).beside(0, card)
    measured = Measured(as_run.exam.model.working, card, stand_in=_stand_in(as_run, exam))

    def model() -> ForwardModel:
        return replace(as_run, hints=replace(as_run.hints, measured=measured)).exam.model

    def predicted(item: Item) -> float:
        return sum(entry.gib for entry in model().predict({}).ledger if entry.item == item)

    scale = reading.facts.weights_gib / (predicted("weights") or reading.facts.weights_gib)
    if rehearsal.hints.weights == own_weights and not 1 / _SAME_MODEL < scale < _SAME_MODEL:
        loaded = size_text(reading.facts.weights_gib * GIB)
        raise InputError(f"{name} is of another model: it loaded {loaded} a GPU, which this one's files do not give")
    measured = replace(measured, weights_scale=scale)
    if reading.facts.graphs_gib and (graphs := predicted("graphs")):
        measured = replace(measured, graphs_scale=max(reading.facts.graphs_gib, 0) / graphs)
    for _ in range(_ROUNDS if (cache := reading.facts.kv_available_gib) is not None else 0):
        measured = replace(measured, excess=(measured.excess or 0) + model().trial({}).cache - (cache or 0) * GIB)
    failure = exam.model if exam.outcome == "failed" and exam.model.lacks("peak", "headroom", "state") else None
    return replace(rehearsal, hints=replace(rehearsal.hints, measured=measured), failure=failure), card


def may_fail_again(rehearsal: Rehearsal) -> bool:
    """The earlier run fell short where no formula reaches, and on a card no larger these flags free too little."""
    earlier, model, measured = rehearsal.failure, rehearsal.exam.model, rehearsal.hints.measured
    if earlier is None or earlier.shortage is None or measured is None:
        return False
    if model.total and model.total.size > (1 + _SAME_CARD) * measured.card.total:
        return False
    flags = {**dict.fromkeys(measured.flags), **model.working}
    checks = earlier.trial({flag: value for flag, value in flags.items() if value != measured.flags.get(flag)}).checks
    return any(check.cause == earlier.shortage.cause and check.risk > _MOST_RISK for check in checks)


def _with_files(rehearsal: Rehearsal, exam: Examination, reading: Reading) -> Rehearsal:
    """A recording holds what its machine's files said. Where nothing gives the checkpoint's size, the log does."""
    own, theirs, planning = rehearsal.setup, exam.evidence.launch.setup, rehearsal.planning
    earliest = exam.model.releases[0]
    version = reading.version or (".".join(map(str, earliest)) if len(earliest) > 1 else None)
    ranks = count_or(exam.model.working, planning.tensor_flag, 1) * count_or(
        exam.model.working, planning.pipeline_flag, 1
    )
    setup = replace(
        own,
        model_config=own.model_config or theirs.model_config,
        checkpoint=own.checkpoint or theirs.checkpoint,
        engine_version=version or own.engine_version or planning.earlier_release,
    )
    rehearsal = replace(rehearsal, setup=setup)
    if rehearsal.hints.weights or setup.checkpoint:
        return rehearsal
    loaded = int((reading.facts.weights_gib or 0) * GIB * ranks)
    estimated = rehearsal.exam.model.on.checkpoint
    if estimated and (reading.flags.get("--quantization") or 1 / _SAME_MODEL < estimated / loaded < _SAME_MODEL):
        return rehearsal
    return replace(rehearsal, hints=replace(rehearsal.hints, weights=loaded))


def _card(exam: Examination, reading: Reading, rehearsal: Rehearsal, gpus: list[str]) -> Card:
    """Many logs do not give its size. It is then the card named for the plan, if the figures allow that."""
    facts, sampled = reading.facts, exam.evidence.platform.card
    fraction = exam.model.number(rehearsal.planning.fraction_flag) or 0.9
    held = ((facts.weights_gib or 0) + (facts.kv_available_gib or 0)) * GIB + _USUAL_OVERHEAD
    total = reading.capacity or int(held / fraction)
    named = [find_card(split_count(name)[1]) for name in gpus]
    named += [card_of_size(rehearsal.hints.gpu_memory)] if rehearsal.hints.gpu_memory else []
    unsized = reading.capacity is None and facts.kv_available_gib is None
    alike = (card for card in (sampled, *named) if card and (unsized or abs(card.total / total - 1) < _SAME_CARD))
    card = next(alike, None) or Card(f"{total / GIB:.1f} GiB GPU", total)
    return replace(card, total=reading.capacity or card.total)


def _as_run(rehearsal: Rehearsal, exam: Examination, reading: Reading) -> Rehearsal:
    """A command with the earlier run's flags. One that the log spells as a Python object is taken to be as now."""
    syntax, flags = syntax_of(rehearsal.engine), dict(reading.flags)
    flags[rehearsal.planning.fraction_flag] = exam.model.number(rehearsal.planning.fraction_flag)
    for flag, value in reading.flags.items():
        if syntax.flags.get(flag) is Kind.JSON and json_object(str(value)) is None:
            flags[flag] = rehearsal.command.flags.get(flag)
    bare = replace(rehearsal, argv=(syntax.engine, *syntax.subcommands[0], syntax.model_flag, "model"))
    given = {flag: value for flag, value in flags.items() if value is not None and flag.startswith("--")}
    bare = replace(bare, hints=replace(bare.hints, users=None, tokens=None))
    return bare.edited([Change("flag", flag, "set", None, value) for flag, value in given.items()])


def _stand_in(as_run: Rehearsal, exam: Examination) -> Shape | None:
    facts, flags = exam.reading.facts if exam.reading else None, exam.model.working
    if as_run.exam.model.on.shape or facts is None:
        return None
    length = count_or(flags, as_run.planning.length_flag, 0)
    sizes = ((facts.kv_available_gib, facts.kv_tokens), (facts.kv_needed_gib, length))
    token = exam.model.kv_bytes_per_token or next((gib * GIB / tokens for gib, tokens in sizes if gib and tokens), 0)
    elements = round(token / (element_bytes(flags.get("--kv-cache-dtype")) or 2))
    ranks = (count_or(flags, as_run.planning.tensor_flag, 1), count_or(flags, as_run.planning.pipeline_flag, 1))
    return uniform_shape(elements * ranks[0] * ranks[1], length) if elements > 0 else None
