"""The report of a launch that has not begun."""

from collections.abc import Iterator, Sequence
from functools import cache, cached_property
from typing import TypeVar

from msgspec import Struct
from msgspec.structs import replace

from gpumon.diagnose.analysis import Analysis, describe
from gpumon.diagnose.fixes import as_changed
from gpumon.diagnose.forecast import Forecast
from gpumon.diagnose.rehearsal import Rehearsal
from gpumon.diagnose.split import with_split
from gpumon.diagnose.what_if import may_fail_again
from gpumon.engines.forward import NEED_GPU, End, ForwardModel, Prediction
from gpumon.engines.margins import CUDA_CONTEXT
from gpumon.engines.registry import declared, dialect_of
from gpumon.model.settings import Flags
from gpumon.model.shape import architecture
from gpumon.run.series import Series
from gpumon.schema import Cause, Diagnosis, Fix, Likely, Plan, Verdict
from gpumon.units import size_text

_Number = TypeVar("_Number", bound=float)

_SOLVED_AND_CHECKED_AT: tuple[tuple[End, End], ...] = (("high", "high"), ("high", "likely"), ("likely", "likely"))


class Outlook(Struct, frozen=True, dict=True):
    """The verdict and the figures come cheaply. The fixes take a search, which waits until they are asked for."""

    rehearsal: Rehearsal

    @cached_property
    def plan(self) -> Plan:
        model = self._model
        if self.rehearsal.setup.problem:
            return Plan("unknown", self._summary)
        likely = self._predicted(model, "likely")
        ends = self._ends
        sizes = {entry.item: entry.gib for entry in likely.ledger}
        return Plan(
            verdict=self.verdict,
            summary=self._summary,
            kv_bytes_per_token=model.kv_bytes_per_token,
            kv_tokens=_range(likely.kv_tokens, [end.kv_tokens for end in ends]),
            longest_context=_range(likely.longest, [end.longest for end in ends]),
            concurrency=_range(likely.concurrency, [end.concurrency for end in ends]),
            assumptions=tuple(self._assumptions()),
            likely=Likely(sizes.get("weights"), sizes.get("kv"), likely.kv_tokens, likely.longest, likely.concurrency),
        )

    @cached_property
    def verdict(self) -> Verdict:
        verdicts = [forecast.verdict for forecast in self._forecasts]
        if self.rehearsal.setup.problem or self._lacks_gpus:
            return "unknown"
        if set(verdicts) == {"cannot_fit"}:
            return "cannot_fit"
        if self._objection or "unknown" in verdicts:
            return "unknown"
        return "fits" if set(verdicts) == {"fits"} and not may_fail_again(self.rehearsal) else "may_fit"

    @cached_property
    def fixes(self) -> tuple[Fix, ...]:
        """Those that pass over the whole range, where any do; else those that likely pass."""
        if self.verdict in ("fits", "unknown"):
            return ()
        fixes_at = cache(lambda index, end: self._fixes_at(self._rehearsals[index], end))
        releases = range(len(self._rehearsals) - 1, -1, -1)
        found = (
            fixes
            for solved, checked in _SOLVED_AND_CHECKED_AT
            for release in releases
            if (fixes := fixes_at(release, solved)) and self._passes(fixes[0], checked)
        )
        fixes = next(found, []) or fixes_at(0, "likely") or fixes_at(releases[0], "likely")
        return with_split(self.rehearsal.run, self.rehearsal.exam, self._short, fixes)

    def analysis(self) -> Analysis:
        rehearsal, plan, short = self.rehearsal, self.plan, self._short
        shortage = short.shortage if short and plan.verdict == "cannot_fit" else None
        cause: Cause = shortage.cause if shortage else "none" if plan.verdict == "fits" else "unknown"
        avoid = rehearsal.exam.warnings(self.fixes, short) if shortage else ()
        described = describe(rehearsal.run, 1, rehearsal.exam)
        report = replace(
            described,
            outcome="unknown",
            flags=dict(sorted({**self._assumed_flags, **described.flags}.items())),
            phases=(),
            findings=(),
            gpus=(),
            processes=(),
            ledger=self._model.predict({}).ledger if plan.likely else (),
            diagnosis=Diagnosis(cause, plan.summary, missing=self._missing, fixes=self.fixes, avoid=avoid),
            plan=plan,
        )
        return Analysis(report, Series(), None)

    @property
    def _model(self) -> ForwardModel:
        return self.rehearsal.exam.model

    @cached_property
    def _rehearsals(self) -> list[Rehearsal]:
        """Where the release is unknown: under the latest, and under an earlier one."""
        earlier = None if self.rehearsal.setup.engine_version else self.rehearsal.planning.earlier_release
        return [self.rehearsal, *([self.rehearsal.under(earlier)] if earlier else [])]

    @cached_property
    def _models(self) -> list[ForwardModel]:
        return [each.exam.model for each in self._rehearsals]

    @cached_property
    def _forecasts(self) -> list[Forecast]:
        return [_forecast(each) for each in self._rehearsals]

    @cached_property
    def _short(self) -> ForwardModel | None:
        return next((forecast.short for forecast in self._forecasts if forecast.short), None)

    @cached_property
    def _ends(self) -> list[Prediction]:
        """An earlier release that would find too little free has no cache to count."""
        starting = (
            each for each in self._models[1:] if not (failed := each.trial({}).failed) or failed.resource != "free"
        )
        return [self._predicted(each, end) for each in (self._model, *starting) for end in ("low", "high")]

    def _predicted(self, model: ForwardModel, end: End) -> Prediction:
        """Requests at once are counted at the user's length, and never beyond the engine's limit on them."""
        whole, tokens = model.at(end).predict({}), self.rehearsal.hints.tokens
        at_once = model.at(end).predict({self.rehearsal.planning.length_flag: tokens}) if tokens else whole
        users = at_once.concurrency and round(min(at_once.concurrency, model.request_limit or at_once.concurrency), 2)
        return Prediction(
            whole.ledger,
            (),
            whole.kv_tokens,
            whole.longest or (0 if whole.kv_tokens == 0 else None),
            users,
            whole.unmet,
        )

    def _fixes_at(self, rehearsal: Rehearsal, end: End) -> list[Fix]:
        """Each with its likely ledger, whichever end and release it was found for."""
        if (short := _forecast(rehearsal).short) is None:
            return []
        # An earlier release's default fraction can be raised, but the latest takes all there is already.
        may_raise = rehearsal is self.rehearsal or rehearsal.planning.fraction_flag in rehearsal.command.flags
        fixes = rehearsal.exam.fixes(
            short.at(end), only=lambda lever: may_raise or not (lever.sizes_cache and lever.direction == "raise")
        )
        return [
            replace(fix, ledger=fix.ledger and self._model.predict(as_changed(fix.changes)).ledger) for fix in fixes
        ]

    def _passes(self, fix: Fix, end: End) -> bool:
        changed = as_changed(fix.changes)
        return bool(fix.command) and not any(forecast.failure(end, changed) for forecast in self._forecasts)

    @cached_property
    def _objection(self) -> str | None:
        rehearsal = self.rehearsal
        objection: str | None = declared(rehearsal.engine, "objections")(self._model.on, rehearsal.command.flags)
        length = self._model.number(rehearsal.planning.length_flag)
        if not objection and 0 < length < (rehearsal.hints.tokens or 0):
            return f"a request of {rehearsal.hints.tokens:,} tokens is beyond its context of {int(length):,}"
        return objection

    @cached_property
    def _lacks_gpus(self) -> str | None:
        rehearsal, hardware = self.rehearsal, self.rehearsal.run.hardware
        present, taken = rehearsal.count or len(hardware.engine_gpus()), rehearsal.gpus_taken
        if taken <= present or not (rehearsal.count or hardware.gpus):
            return None
        if rehearsal.count:
            return f"The command takes {taken} GPUs, not {present}."
        offers = "The container is given" if rehearsal.command.container else "This machine offers"
        return f"{offers} {present} of the {taken} GPUs that it takes. To plan for other cards, pass --gpu."

    @cached_property
    def _missing(self) -> tuple[str, ...]:
        rehearsal, model = self.rehearsal, self._model
        config, problem = (
            rehearsal.hints.model_config or rehearsal.setup.model_config,
            rehearsal.run.hardware.machine.problem,
        )
        layout = f"the cache layout of {architecture(config)}, which gpumon does not know" if config else ""
        if model.on.shape:
            layout = "the cache layout for these flags, which gpumon does not know"
        figures = {
            f"{NEED_GPU} ({problem})" if problem else NEED_GPU: model.total is None,
            "the size of the weights: pass --weights": model.on.checkpoint is None,
            layout or "the model's config.json: pass --model-config": model.kv_bytes_per_token is None,
        }
        return tuple(figure for figure, is_lacking in figures.items() if is_lacking and not rehearsal.setup.problem)

    @cached_property
    def _summary(self) -> str:
        if problem := self.rehearsal.setup.problem:
            return f"No verdict without the engine's flags: {problem}."
        if self.verdict == "unknown":
            refusal = self._objection and f"The engine would refuse it: {self._objection}."
            lacking = f"No verdict without {self._missing[0].partition(':')[0]}." if self._missing else None
            return self._lacks_gpus or refusal or lacking or "No verdict: too little is known."
        coming = self._forecasts[0]
        if coming.short and self.verdict == "cannot_fit":
            return f"It cannot fit. {self._describe(coming.short)}"
        if coming.short and (failed := coming.failure("likely")):
            # What warm-up needs is the least sure figure: starts with no room on paper do succeed.
            odds = "It is too tight to call." if failed.cause == "warmup_oom" else "Probably does not fit."
            return f"{odds} {self._describe(coming.short)}"
        if may_fail_again(self.rehearsal):
            return "It may run out of memory where the earlier run did. For that run's fixes, use gpumon explain."
        if self.verdict == "fits":
            return f"It fits{self._cache_text()}"
        if coming.short:
            return f"Probably fits{self._cache_text()} If not: {_lowered(self._describe(coming.short.at('high')))}"
        assert self._short
        earlier = self.rehearsal.planning.earlier_release
        return f"Probably fits{self._cache_text()} Under {earlier}: {_lowered(self._describe(self._short.at('high')))}"

    @property
    def _assumed_flags(self) -> Flags:
        """The defaults that the plan rests on, where the release is not certain."""
        model = self.rehearsal.exam.model
        return {flag: model.flags[flag] for flag in model.guessed if flag in model.flags}

    def _describe(self, short: ForwardModel) -> str:
        hints = self.rehearsal.hints
        if not (short.lacks("load", "requests") and hints.users and hints.tokens):
            return self.rehearsal.exam.describe(short)
        at_once = int(self._predicted(short, short.end).concurrency or 0)
        if hints.users == 1:
            return f"A request of {hints.tokens:,} tokens would not fit."
        return f"Of {hints.users:,} requests of {hints.tokens:,} tokens, {at_once:,} would run at once."

    def _cache_text(self) -> str:
        likely = self._model.predict({})
        ends = [end.kv_tokens for end in self._ends]
        unmet = f" But {', and '.join(likely.unmet.values())}." if likely.unmet else ""
        if not likely.kv_tokens or not (between := _range(likely.kv_tokens, ends)):
            return f".{unmet}"
        low, high, middle = (f"{_roughly(tokens):,}" for tokens in (*between, likely.kv_tokens))
        return f": about {middle} tokens of cache{'' if low == high else f' ({low} to {high})'}.{unmet}"

    def _assumptions(self) -> Iterator[str]:
        rehearsal, model = self.rehearsal, self._model
        title, planning, platform = dialect_of(rehearsal.engine).title, rehearsal.planning, model.platform
        if platform.card:
            in_use = platform.in_use_at_start
            others = f"{size_text(in_use)} in use by others" if in_use else "nothing else on it"
            idle = f"; it uses {rehearsal.gpus_taken}" if (rehearsal.count or 0) > rehearsal.gpus_taken else ""
            size = size_text(platform.card.total)
            yield f"{rehearsal.count or rehearsal.gpus_taken} × {platform.card.name} of {size}, with {others}{idle}."
        if version := rehearsal.setup.engine_version:
            yield f"{title} {version}."
        else:
            covers = (
                f" The range and the fixes allow for {planning.earlier_release} too."
                if planning.earlier_release
                else ""
            )
            yield f"{title}'s version is unknown; assuming {planning.latest_release}.{covers}"
        if measured := rehearsal.hints.measured:
            yield "Weights and overhead are as the earlier run measured them, and formulas give what the flags change."
            if measured.stand_in:
                yield "Without config.json, a token costs what it did then, however long a request is."
        elif model.on.checkpoint and not (rehearsal.setup.checkpoint or rehearsal.hints.weights):
            yield "The weights' size comes from config.json, as their files could not be read; --weights gives it."


def _forecast(rehearsal: Rehearsal) -> Forecast:
    model = rehearsal.exam.model
    is_alone = (model.platform.in_use_at_start or 0) < CUDA_CONTEXT
    return Forecast(model, by_default=is_alone and rehearsal.planning.fraction_flag not in rehearsal.command.flags)


def _range(likely: _Number | None, ends: Sequence[_Number | None]) -> tuple[_Number, _Number] | None:
    figures = [end for end in (likely, *ends) if end is not None]
    return None if likely is None else (min(figures), max(figures))


def _roughly(tokens: int) -> int:
    return round(tokens, min(3 - len(str(tokens)), 0))


def _lowered(sentence: str) -> str:
    """To follow a colon. A name keeps its capitals."""
    return sentence if sentence[1:2].isupper() else sentence[:1].lower() + sentence[1:]
