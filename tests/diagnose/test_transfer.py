import pytest

from gpumon.diagnose.transfer import on_card
from gpumon.model.cards import Card
from gpumon.records import Exit, Memory
from gpumon.units import GIB
from tests.diagnose import logs

CARD = Card("32 GB", int(31.36 * GIB))


def served(weights, length, launch=logs.live):
    # 0.9 of 79.19 GiB, less the weights and 5 GiB of overhead, at 128 KiB a token.
    cache = 71.27 - weights - 5
    size = f"GPU KV cache size: {int(cache * 8192)} tokens, Maximum concurrency for {length} tokens per request: "
    lines = logs.loaded(weights), logs.available(round(cache, 2)), f"{size}{cache * 8192 / length:.2f}x", logs.READY
    return launch("vllm serve m", *logs.vllm_start("0.12.0"), *lines)


def test_an_engine_that_filled_a_large_card_fits_a_small_one():
    moved = on_card(served(15, 8192), None, CARD)
    assert moved.verdict == "fits"
    assert moved.kv_tokens == pytest.approx((0.9 * 31.36 - 20) * 8192, rel=0.01)


def test_the_flags_that_it_would_need_are_given():
    moved = on_card(served(15, 131072), None, CARD)
    assert moved.verdict == "may_fit"
    assert {change.flag: change.new for change in moved.changes}["--max-model-len"] < (0.95 * 31.36 - 20) * 8192


def test_weights_larger_than_the_card_cannot_fit():
    assert on_card(served(50, 8192), None, CARD).verdict == "cannot_fit"


def test_without_the_first_cards_size_it_is_undecided():
    moved = on_card(served(15, 8192, launch=logs.bare), None, CARD)
    assert moved.verdict == "unknown" and "--gpu" in moved.missing[0]


def test_sglangs_pool_is_sized_again():
    lines = *logs.sglang_load(78.5, 15), *logs.sglang_pool(391578, 47.8, 15.6), *logs.sglang_ready(391578)
    moved = on_card(logs.live("sglang serve", logs.sglang_start(mem_fraction_static=0.8), *lines), None, CARD)
    assert (moved.verdict, moved.kv_tokens) == ("fits", pytest.approx((0.8 * 30.67 - 15) * 8192, rel=0.03))


@pytest.mark.parametrize(("peak", "verdict"), [(20, "fits"), (40, "cannot_fit")])
def test_any_other_command_is_judged_by_its_own_peak(peak, verdict):
    run = logs.live("pytest", Memory(1, ((20 + peak) * GIB,)), Memory(2, (20 * GIB,)), Exit(3, 0), in_use=20)
    assert on_card(run, None, CARD).verdict == verdict


def test_an_sglang_job_whose_pool_would_fall_below_its_context_does_not_fit():
    start = logs.sglang_start(mem_fraction_static=0.85, context_length=65536)
    lines = (
        *logs.sglang_load(78.6, 15),
        *logs.sglang_pool(424_000, 51.8, 11.7),
        *logs.sglang_ready(424_000, context=65536),
    )
    transfer = on_card(logs.bare(start, *lines, gpu="h100"), None, Card("24 GB", int(23.55 * GIB)))
    assert transfer.verdict == "cannot_fit" and "are refused" in transfer.summary
