"""Seeded properties of the fixes, against engines that are simulated apart from gpumon's own model."""

import random
from collections import Counter
from functools import cache
from itertools import compress

import pytest
from msgspec.structs import replace

from gpumon.diagnose.analysis import analyse
from gpumon.diagnose.retry import next_fix
from gpumon.records import Exit, Setup
from gpumon.units import GIB
from recordings.reconstruct import QWEN_27B
from tests.diagnose import logs
from tests.diagnose.simulators import Sglang, Vllm, hybrid_failure

CASES = 120
ENGINES = pytest.mark.parametrize("kind", [Vllm, Sglang])

# What each shortage cannot be relieved by, from the engines' arithmetic.
FUTILE = {
    "free": {("--gpu-memory-utilization", "raise")},
    "peak": {("--gpu-memory-utilization", "lower")},
    "budget": {
        ("--gpu-memory-utilization", "lower"),
        ("--mem-fraction-static", "lower"),
        ("--context-length", "lower"),
    },
    "cache": {("--gpu-memory-utilization", "lower")},
    "headroom": {("--gpu-memory-utilization", "raise"), ("--mem-fraction-static", "raise")},
}
FUTILE_ALONE = {"--max-model-len": {"free", "peak", "budget", "headroom"}, "--kv-cache-dtype": {"budget", "headroom"}}


@cache
def failures(kind):
    """Launches that fail, each with its report. Half are watched live, half are logs; all have the model's files."""
    chance, found = random.Random(kind.__name__), []
    while len(found) < CASES:
        engine, flags = kind.drawn(chance)
        if failure := engine.start(flags):
            lines, short = failure
            command, config = engine.command(flags), logs.LLAMA_8B
            if len(found) % 2:
                run = logs.live(command, total=engine.total, in_use=engine.others, config=config)
            else:
                run = logs.bare(command=command, memory=engine.total, config=config)
            files = Setup(0, checkpoint=int(engine.weights * chance.uniform(0.97, 1.01) * GIB))
            logs.feed(run, files, *lines, Exit(99, 1))
            found.append((engine, flags, short, run, analyse(run).report))
    return found


def starts(engine, flags, fix):
    changed = {change.flag: change.new for change in fix.changes if change.kind == "flag"}
    if "free-gpu" in logs.values(fix):
        return replace(engine, others=0).start(flags) is None
    return bool(changed) and None not in changed.values() and engine.start({**flags, **changed}) is None


def can_start(engine, flags):
    frugal = {**flags, **dict(engine.FRUGAL)}
    return any(engine.start({**frugal, engine.FRACTION: step / 100}) is None for step in range(20, 96))


def test_the_first_fix_starts_nine_in_ten_of_those_that_flags_can_start():
    tried, started = Counter(), Counter()
    for engine, flags, short, run, _ in (*failures(Vllm), *failures(Sglang)):
        if can_start(engine, flags):
            fix, kind = next_fix(run, (), ()), (type(engine).__name__, short)
            tried[kind] += 1
            started[kind] += not isinstance(fix, str) and starts(engine, flags, fix)
    assert tried.total() > CASES
    assert started.total() >= 0.9 * tried.total(), (started, tried)


@ENGINES
def test_a_computed_fix_clears_the_shortage(kind):
    for engine, flags, short, _, report in failures(kind):
        for fix in report.diagnosis.fixes:
            if fix.basis == "computed" and "--tensor-parallel-size" not in logs.values(fix):
                again = engine.start({**flags, **logs.values(fix)})
                assert again is None or again[1] != short


@ENGINES
def test_no_fix_pulls_a_lever_that_cannot_touch_the_shortage(kind):
    for _, _, short, _, report in failures(kind):
        for moves in logs.moves(report.diagnosis):
            assert not FUTILE[short] & set(moves)
            assert len(moves) > 1 or short not in FUTILE_ALONE.get(moves[0][0], ())


@ENGINES
def test_every_fix_with_values_carries_its_ledger_once_the_weights_are_logged(kind):
    for _, _, short, _, report in failures(kind):
        assert short == "free" or all(fix.ledger for fix in report.diagnosis.fixes if fix.basis != "direction")


def test_a_computed_fix_for_a_hybrid_model_gets_past_its_pools_and_its_draft():
    chance, checked = random.Random(1), 0
    while checked < 25:
        start, weights = chance.uniform(60, 140), chance.uniform(20, 55)
        fraction, requests = chance.randint(20, 98) / 100, chance.choice([8, 48, 128])
        if hybrid_failure(start, weights, fraction, requests) != "pools":
            continue
        dump = logs.sglang_start(
            mem_fraction_static=fraction,
            max_running_requests=requests,
            context_length=8192,
            speculative_algorithm="EAGLE",
            mamba_scheduler_strategy="extra_buffer",
            disable_overlap_schedule=True,
            disable_cuda_graph=True,
        )
        found = logs.diagnosis(dump, *logs.sglang_load(start, weights), logs.CRASHED, logs.NO_POOL, config=QWEN_27B)
        for fix in found.fixes:
            new = {"--mem-fraction-static": fraction, "--max-running-requests": requests, **logs.values(fix)}
            if fix.basis == "computed" and len(new) == 2:
                assert hybrid_failure(start, weights, *new.values()) is None
                checked += 1


def test_a_paste_with_lines_missing_never_rules_out_a_raise_that_works():
    chance = random.Random(2)
    for engine, flags, short, *_ in failures(Vllm):
        if short in ("budget", "cache") and engine.start({**flags, Vllm.FRACTION: 0.92}) is None:
            *lines, error = engine.start(flags)[0]
            kept = compress(lines, (chance.random() < 0.5 for _ in lines))
            found = logs.diagnosis(*kept, error, memory=chance.choice([None, engine.total]))
            assert (Vllm.FRACTION, "raise") not in logs.avoided(found)


def absurd_run(chance):
    def number():
        return chance.choice([0, -1, 0.001, 0.5, 1, 3, 80, 1e9])

    def junk(*keys):
        return {
            key: chance.choice([number(), number(), None, True, "x", "auto"]) for key in keys if chance.random() < 0.5
        }

    vllm = ("gpu_memory_utilization", "max_model_len", "max_num_seqs", "kv_cache_memory_bytes", "tensor_parallel_size")
    sglang = ("mem_fraction_static", "max_running_requests", "max_mamba_cache_size", "speculative_algorithm", "tp_size")
    count = chance.choice([0, 1, 9, 9999])
    lines = [
        logs.vllm_start("0.27.1", **junk(*vllm, "num_gpu_blocks_override", "cpu_offload_gb"))[1],
        logs.sglang_start(**junk(*sglang, "max_total_tokens", "mamba_full_memory_ratio", "chunked_prefill_size")),
        logs.loaded(number()),
        logs.available(number()),
        logs.too_long(chance.randrange(9999), number(), number(), count),
        logs.free_check(number(), number(), number()),
        logs.oom(number(), number(), number()),
        *logs.sglang_load(number(), number()),
        *logs.sglang_pool(count, number(), number()),
        *logs.sglang_ready(count, running=count),
        *(logs.frame(name) for name in ("capture", "load_model", "profile_run", "wake_up")),
        f"Decode batch, #running-req: {count}, token usage: {chance.choice([0, 0.5, 1.0])}, #queue-req: {count}",
        f"Running: {count} reqs, Waiting: 9 reqs, GPU KV cache usage: {chance.choice([0, 100])}.0%",
        f"ValueError: max_num_seqs (9) exceeds available Mamba cache blocks ({count}).",
        "RuntimeError: Decode out of memory. Try to lower your batch size.",
        *(logs.NO_KV, logs.NO_POOL, logs.READY, logs.CRASHED),
    ]
    given = {
        "gpu": chance.choice([None, "h100"]),
        "config": chance.choice([None, logs.LLAMA_8B, QWEN_27B]),
        "command": chance.choice([None, None, "vllm serve m", "sglang serve --model-path m"]),
    }
    return logs.bare(*chance.sample(lines, chance.randint(1, 7)), **given), given


def assert_consistent(report, given):
    diagnosis = report.diagnosis
    options = {"--gpu": given.get("gpu"), "--model-config": given.get("config")}
    options["--command"] = given.get("command") and report.engine and given["command"].startswith(report.engine)
    assert not [
        option for option, value in options.items() if value and any(option in each for each in diagnosis.missing)
    ]
    assert not logs.avoided(diagnosis) & {moves[0] for moves in logs.moves(diagnosis) if len(moves) == 1}
    short = diagnosis.cause != "none" or any(each.id in ("earlier_pressure", "queue") for each in report.findings)
    assert not (short and "memory is fine" in diagnosis.summary)
    assert (report.facts.kv_tokens or 0) >= 0
    for change in (change for fix in diagnosis.fixes for change in fix.changes):
        assert not isinstance(change.new, int | float) or change.new > 0
        assert change.flag not in (Vllm.FRACTION, Sglang.FRACTION) or (change.new or 1) <= 1


@pytest.mark.parametrize("seed", range(4))
def test_absurd_figures_in_any_order_give_a_report_that_agrees_with_itself(seed):
    chance = random.Random(seed)
    for _ in range(120):
        run, given = absurd_run(chance)
        assert_consistent(analyse(run).report, given)


@ENGINES
def test_the_report_on_a_real_shortage_agrees_with_itself(kind):
    for engine, flags, _, _, report in failures(kind):
        assert_consistent(report, {"gpu": True, "command": engine.command(flags)})
