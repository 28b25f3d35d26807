"""vLLM's start-up, run forward.

Mirrors request_memory, determine_available_memory and check_enough_kv_cache_memory (0.6 to 0.35). Whatever is not
cache does not depend on the utilization, so one logged cache size predicts every other.
"""

from collections.abc import Iterator

from msgspec.structs import replace

from gpumon.engines import margins
from gpumon.engines.evidence import Figure, Platform
from gpumon.engines.figures import assumed, count, count_or, derived, number
from gpumon.engines.forward import USUAL_TOKEN, Check, Prediction, Trial
from gpumon.engines.guess import Guess
from gpumon.engines.margins import CUDA_CONTEXT, ROUNDING
from gpumon.engines.vllm.cache import longest_length
from gpumon.engines.vllm.defaults import LATEST_RELEASE
from gpumon.engines.vllm.estimates import has_full_graphs
from gpumon.engines.vllm.footprint import Saving
from gpumon.engines.vllm.ledger import predicted_ledger
from gpumon.engines.vllm.settings import BATCH, BLOCKS, CPU_CACHE, EAGER, LENGTH, SEQUENCES, UTILIZATION
from gpumon.engines.vllm.startup import VllmStartup
from gpumon.model.cards import Card
from gpumon.model.settings import Flags
from gpumon.schema import Cause
from gpumon.units import GIB, rounded, size_text


class VllmModel(VllmStartup, frozen=True, kw_only=True):
    def trial(self, changed: Flags) -> Trial:
        flags, saving, card = {**self.working, **changed}, self.saving(changed), self.card.likely
        shrink = self.footprint.shrink(self.culprit, flags) if self.culprit else 1.0
        if self.failed_beside_weights:
            return Trial((self._beside_weights_check(card, saving.weights, shrink),))
        growth, need = self._growth(flags, saving), self._need(flags)
        cache = self.anchored_cache.plus(growth)
        checks = (
            *self._start_checks(flags, saving),
            *([self._crash(saving.weights, shrink)] if self.failed("peak") else []),
            self._cache_check(cache, growth, need),
            *self._state_checks(flags, cache),
            *self._load_checks(flags, cache, need),
            *self._headroom_checks(flags, cache, saving, shrink),
        )
        roomy = min(0.1 * card, margins.ROOMY_TOKENS * (self.kv_bytes_per_token or USUAL_TOKEN))
        if self.failed("budget", "free") and not self.demand.is_known and LENGTH in self.flags:
            roomy = max(roomy, self.demand.length * USUAL_TOKEN)  # the likelier that one full request fits
        return Trial(checks, cache.likely, need.likely if self.pinned else roomy)

    def _growth(self, flags: Flags, saving: Saving) -> Guess:
        """Of the cache."""
        pin, own = number(flags, self.sized_by), self.anchored_cache.likely
        if not self.pinned:
            budget = Guess.roughly(self.budget(pin or 0) - self.own_budget, self.card.relative_doubt)
            return budget.plus(saving.weights, saving.overhead)
        if pin is None:
            return Guess(self.own_budget - own).minus(self.taken)
        if self.sized_by == BLOCKS:
            return Guess(own * (pin / self.number(BLOCKS) - 1))
        return Guess((pin - self.number(self.sized_by)) * (GIB if self.sized_by == CPU_CACHE else 1))

    def _need(self, flags: Flags) -> Guess:
        """Of one request. A new length leaves a block to spare, as up to 0.27 the engine's limit is one too high."""
        length = count(flags, LENGTH)
        if length is None:
            return Guess(margins.SHORTEST_CONTEXT * USUAL_TOKEN)
        block = self.block_tokens or (128 if self.settings.cpu else 16)
        return self.demand.need(length if length == self.working[LENGTH] else length + block, flags)

    def _start_checks(self, flags: Flags, saving: Saving) -> Iterator[Check]:
        card = self.card.likely
        if self.settings.regime == "profiled" and self.total and (self.free or self.usable < card - CUDA_CONTEXT):
            lucky = CUDA_CONTEXT / 2 if self.end == "floor" and self.free and self.free.origin == "sampled" else 0
            spare = self.usable + lucky - self.budget(number(flags, UTILIZATION) or 0)
            passed = self.has_cache or self.failed("budget", "cache", "state", "peak", "weights")
            arrived_since = self.shortage is not None and self.shortage.neighbours and self.oom
            yield Check("free", "gpu_in_use", Guess(spare, 0.002 * card), granted=passed and not arrived_since)
        if not (self.has_cache or self.failed("peak", "budget", "cache", "state")):
            fits = Guess(self.usable, self.card.doubt).minus(self.own_weights).plus(saving.weights)
            yield Check("weights", "weights_too_large", fits)

    def _crash(self, freed: Guess, shrink: float) -> Check:
        oom, held, due = self.oom, 0.0, 0.0
        if oom and self.culprit == "graphs":
            due = self.own_graphs.likely / 2
            held = max(oom.graphs, due)
        elif oom and self.failed("peak") and (self.weights or self.culprit in ("encoder", "compiler")):
            # What torch held beyond the weights is the profile run's, though not all of it need be this culprit's.
            held = max(oom.held - self.own_weights.likely, 0) / (1 if self.culprit in ("encoder", "compiler") else 2)
        elif oom and oom.held and self.weights and self.available and self.failed_as("kv_allocation_oom"):
            due = self.weights.size + self.available.size - oom.held - (oom.request or 0)
        return self._crash_check(self.card.likely, freed, shrink, held=held, due=due)

    def explain_crash(self) -> str:
        is_uncharged = self.culprit == "graphs" and self.graph_estimate and not self.graphs_charged
        return (
            f"vLLM had put its graphs at {size_text(self.graph_estimate or 0)}, outside the budget."
            if is_uncharged
            else ""
        )

    def _cache_check(self, cache: Guess, growth: Guess, need: Guess) -> Check:
        if self.needed is None and self.demand.needed and not self.available:
            # The need was worked out from the guessed cache, so their errors cancel, but for what the cache grows.
            own = self.own_cache
            cache = Guess(own.likely, own.relative_doubt * abs(growth.likely)).plus(growth)
        cut_short = Guess(0, 0.2 * need.likely if self.is_cut_short else 0)
        spare = cache.minus(need, self._jitter(cache), cut_short)
        if cache.likely <= 0:
            return Check("budget", "no_room_for_kv", spare)
        return Check("cache", "context_too_long", spare, granted=self.has_cache or self.failed("state", "peak"))

    def _jitter(self, cache: Guess) -> Guess:
        return Guess(0, 0 if self.pinned else margins.CACHE_JITTER * abs(cache.likely))

    def _state_checks(self, flags: Flags, cache: Guess) -> Iterator[Check]:
        """From 0.21 a hybrid model's full graphs need a block for each sequence. Here the log has not counted them."""
        if self.state_blocks is not None or not (self.on.shape and self.on.shape.has_state) or self.settings.cpu:
            return
        layout, checked = self.demand.layout(flags), self.since(0, 21) or self.settings.regime == "extensible"
        if layout and checked and SEQUENCES in self.flags and has_full_graphs(self.on, flags):
            spare = cache.minus(Guess(layout.block_bytes * count_or(flags, SEQUENCES, 1)))
            yield Check("state", "state_cache_too_large", spare, granted=self.has_cache)

    def _load_checks(self, flags: Flags, cache: Guess, need: Guess) -> Iterator[Check]:
        if self.largest_media:
            yield Check("batch", "not_memory", Guess.whole((number(flags, BATCH) or 0) - self.largest_media))
        if not (self.state_blocks is not None or self.load or self.failed("load")):
            return
        own, sequences = self.anchored_cache, number(flags, SEQUENCES) or 1
        more = cache.likely / own.likely - 1 if own.likely > 0 else 0
        grown = Guess.roughly(more, self.card.relative_doubt + own.relative_doubt).plus(Guess(1))
        if self.state_blocks is not None and not flags.get(EAGER):
            blocks = grown.times(self.state_blocks).plus(Guess(0, 0.02 * self.state_blocks + 0.1))
            yield Check("state", "state_cache_too_large", blocks.minus(Guess(sequences)))
        if self.failed("load"):
            yield self._backlog_check(grown.times(1 / self.demand.token_share(flags).likely), sequences)
        if self.load and self.load.total_tokens:
            tokens = grown.plus(Guess(0, margins.CACHE_JITTER)).times(self.tokens or 0)
            yield Check("load", "kv_pressure", tokens.minus(Guess(self.load.total_tokens)))
        elif self.load:
            each = self.demand.need(self.load.tokens, flags) if self.load.tokens else need
            yield Check("load", "kv_pressure", cache.minus(each.times(self.load.requests), self._jitter(cache)))
            yield Check("requests", "kv_pressure", Guess.whole(sequences - self.load.requests))

    def _headroom_checks(self, flags: Flags, cache: Guess, saving: Saving, shrink: float) -> Iterator[Check]:
        """Whatever profiling did not see has to fit between the budget and what is free."""
        card, graphs = self.card.likely, self.own_graphs
        uncharged = max(graphs.likely - self.charged.likely, 0)
        if self.pinned:
            freed = saving.weights.plus(Guess(self.anchored_cache.likely - cache.likely))
            left = Guess(self.usable, self.card.doubt).minus(self.taken, cache).plus(saving.weights, saving.overhead)
        else:
            budget = self.budget(number(flags, UTILIZATION) or 0)
            freed = Guess.roughly(self.own_budget - budget, self.card.relative_doubt)
            left = Guess((card if self.settings.regime == "early_v1" else self.usable) - budget)
        if self.failed("headroom"):
            spared = 0 if self.culprit == "graphs" else uncharged * (1 - saving.graphs)
            yield self._crash(freed.plus(Guess.roughly(spared, margins.SAVING_DOUBT)), shrink)
        if self.settings.regime == "extensible" and not self.pinned:
            return  # it measures what is left
        share = margins.UNPROFILED_SHARE + (margins.UNDER_LOAD_SHARE if self.failed("load") else 0)
        warm_up = Guess.roughly(margins.SECOND_WARM_UP * self.footprint.sampler(flags), 1)
        outside = Guess(uncharged, graphs.doubt).times(saving.graphs).plus(warm_up)
        if not (self.on.shape or self.graphs or self.graph_estimate or self.oom):  # the model suits the card
            outside = outside.times(min(margins.UNKNOWN_MODEL_SHARE * card / max(outside.likely, 1), 1))
        outside = outside.plus(Guess(share * card))
        doubts = (
            Guess(0, margins.UNPROFILED_DOUBT),
            Guess(0, 0 if self.free or self.oom else margins.UNSEEN_NEIGHBOUR_DOUBT),
        )
        spare = left.minus(outside.times(self.end not in ("floor", "low")), *(each.times(card) for each in doubts))
        cause: Cause = "kv_allocation_oom" if self.pinned else "warmup_oom"
        # A fix answers for the headroom that it takes, and not for what the user had left before.
        is_users_own = self.failed("budget", "cache", "state", "peak", "weights") and freed.likely >= 0
        yield Check(
            "headroom", cause, spare, granted=is_users_own or (self.has_cache and not self.crashed_before_serving)
        )

    def predict(self, changed: Flags) -> Prediction:
        flags, saving = {**self.working, **changed}, self.saving(changed)
        growth = self._growth(flags, saving)
        size = self.own_cache.plus(growth)
        known = self.has_figures or (
            self.available and not (size.is_vague or self.failed("free")) and (self.total or UTILIZATION not in changed)
        )
        cache = int(size.likely) if known else None
        prediction = Prediction(
            ledger=predicted_ledger(self, cache, saving),
            assumptions=(*self._assumptions(), *self._assumed_of_flags(changed, growth, saving)),
        )
        length, layout = count(flags, LENGTH), self.demand.layout(flags)
        if cache is None or layout is None or self.on.shape is None:
            return prediction
        cache = max(cache, 0)
        longest, native = layout.longest(cache), longest_length(self.on.shape, self.settings.release or LATEST_RELEASE)
        return replace(
            prediction,
            kv_tokens=layout.tokens(cache, length or longest or 1),
            longest=min(longest, native or longest),
            concurrency=cache / layout.need(length) if length else None,
        )

    def _assumed_of_flags(self, changed: Flags, growth: Guess, saving: Saving) -> Iterator[str]:
        grows = growth.likely > ROUNDING and (UTILIZATION in changed or self.pinned)
        if UTILIZATION in changed and UTILIZATION in self.guessed:
            yield f"the utilization was {self.number(UTILIZATION)}, the default up to vLLM 0.19"
        if UTILIZATION in changed and not self.free:
            yield from self._card_assumption(self.card, alone=grows)
        elif grows and not self.free:
            yield "there is free memory for the larger cache"
        elif grows and (last := self.trial(changed).checks[-1]).resource == "headroom" and last.risk > 0.01:
            yield "graphs and warm-up fit in what is left outside the cache"
        saved = saving.weights.plus(saving.overhead)
        if saved.doubt > 10 * ROUNDING and not (self.has_cache or self.oom or self.lacks("state")):
            yield f"each GPU then holds about {size_text(saved.likely)} less"
        if self.failed("free") and not (self.weights or self.weights_estimate):
            named = self.named_weights and f"{rounded(self.named_weights.likely / GIB)} GiB a GPU, going by their name"
            yield (
                f"the weights take about {named}" if named else "the model, whose size is unknown, fits in this budget"
            )
        elif not (self.available or self.has_cache or self.failed("budget", "cache", "state", "peak", "weights")):
            yield f"weights and overhead take about {size_text(self.taken.likely)}"
        elif not self.demand.is_known and (self.lacks("budget") or growth.likely < -self.anchored_cache.likely / 4):
            yield "one full-length request fits in the cache that this leaves"
        elif self.has_cache and not self.available and growth.likely < 0:
            yield "the cache can spare that much"
        elif LENGTH in changed and not (self.longest or self.demand.layout(self.working) or self.provisional):
            yield "every layer's cache grows with the length"

    def on_card(self, card: Card) -> "VllmModel | None":
        if self.settings.cpu or (self.weights if self.pinned else self.not_cache) is None:
            return None
        moved = replace(
            self,
            platform=Platform(card, assumed(card.total), env=self.platform.env),
            on=replace(self.on, card=card),
            total=derived(card.total),
            free=Figure(card.total - CUDA_CONTEXT, "sampled"),  # a verdict for another card is for that card alone
            longest=None,
            has_cache=False,
            shortage=None,
        )
        if self.pinned:
            return moved
        available = derived(moved.own_budget - (self.not_cache or 0))
        blocks = self.state_blocks and self.available and self.state_blocks * available.size // self.available.size
        return replace(moved, available=available, state_blocks=blocks or None)
