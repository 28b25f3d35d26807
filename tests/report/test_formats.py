"""Every format carries the same figures, and text from a log stays text in each."""

import html
import io
import json
import os
import pty
import re
import textwrap
from xml.etree import ElementTree

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from msgspec.structs import replace

from gpumon.diagnose.analysis import Analysis, analyse
from gpumon.engines.registry import new_run
from gpumon.records import Line
from gpumon.report import words
from gpumon.report.document import Paragraph, Table
from gpumon.report.environment import environment
from gpumon.report.json_format import render_json
from gpumon.report.markdown import render_markdown
from gpumon.report.outline import outline
from gpumon.report.svg.picture import render_run
from gpumon.report.text import print_text, render_text
from gpumon.run.series import Series
from gpumon.schema import Change, EarlierLaunch, Entry, Facts, Likely, Plan
from tests.report.samples import FITTED, NASTY, PATCH, WITH_NEIGHBOUR, full_report
from tests.tui.stories import Story

MARKDOWN = MarkdownIt("gfm-like")


def picture(report):
    return render_run(new_run(), Analysis(report, Series(), None))


def shown_by_markdown(text):
    return " ".join(html.unescape(re.sub("<[^>]*>", "", MARKDOWN.render(text))).split())


def markdown_structure(report):
    tokens = MARKDOWN.parse(render_markdown([*outline(report), *environment(report, new_run())]))
    inline = {child.type for token in tokens for child in token.children or ()}
    return [token.type for token in tokens], inline


SHOWN = {
    "text": lambda report: render_text(outline(report)),
    "markdown": lambda report: shown_by_markdown(render_markdown(outline(report))),
    "svg": lambda report: " ".join(ElementTree.fromstring(picture(report)).itertext()),
}


@pytest.mark.parametrize("name", SHOWN)
def test_every_format_shows_every_figure(name):
    shown = " ".join(SHOWN[name](full_report()).split())
    expected = (
        "FAILED while sizing the cache;vLLM 0.12.0;org/chat-7b;exit status 1;weights 30 s;14.00 GiB;logged, line 41;"
        "1.64 GiB;capacity 22.03 GiB;budget 19.83 GiB;5,088 tokens;2.63 GiB;0.75 GiB;rank TP3 on node-2;41, 57;"
        "ValueError: too long;Do not lower --gpu-memory-utilization;--max-model-len 8192 → 5072;computed;It is tight.;"
        "a shorter context;weights 14.00, KV cache 1.96 GiB;the GPU's size;Little is free;16.25 GiB;4242;15.12 GiB"
    )
    assert [part for part in expected.split(";") if part not in shown] == []


@pytest.mark.parametrize("name", SHOWN)
def test_a_plan_is_shown_with_its_ranges(name):
    plan = Plan("may_fit", "It is close.", 131072, (4000, 9000), (4000, 4000), (0.5, 1.25), ("Graphs are a guess.",))
    plan = replace(plan, likely=Likely(kv_tokens=6000, longest_context=4000, concurrency=0.8))
    shown = " ".join(SHOWN[name](replace(full_report(), plan=plan)).split())
    for part in (
        "MAY FIT",
        "It is close.",
        "131,072 bytes",
        "6,000 tokens 4,000 to 9,000",
        "0.5 to 1.2",
        "are a guess",
    ):
        assert part in shown
    assert "4,000 to 4,000" not in shown


@pytest.mark.parametrize("name", SHOWN)
def test_markup_is_shown_and_control_characters_are_not(name):
    shown = SHOWN[name](full_report(NASTY))
    assert "<script>alert(1)</script>" in shown
    assert not re.search(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\ud800-\udfff]", shown)


@pytest.mark.parametrize("width", [40, 79, 100])
def test_text_is_wrapped_but_a_command_never_is(width):
    report = full_report()
    lines = render_text(outline(report), width).splitlines()
    command = report.diagnosis.fixes[0].command
    assert command in [line.strip() for line in lines]
    assert [line for line in lines if len(line) > max(width, 60) and command not in line] == []
    assert all(line == line.rstrip() for line in lines)


@pytest.mark.parametrize("encoding", ["ascii", "latin-1", "cp1252"])
def test_text_survives_an_encoding_that_lacks_its_symbols(encoding):
    file = io.TextIOWrapper(io.BytesIO(), encoding)
    print_text(outline(replace(full_report(), model="模型")), file)
    text = file.buffer.getvalue().decode("ascii")
    assert "--max-model-len 8192 -> 5072" in text
    assert re.findall(r"\\\w+", text) == ["\\u6a21", "\\u578b"]


@pytest.mark.parametrize(("variables", "coloured"), [({}, True), ({"NO_COLOR": "1"}, False), ({"TERM": "dumb"}, False)])
def test_colour_is_for_terminals_that_want_it(monkeypatch, variables, coloured):
    for name, value in ({"NO_COLOR": "", "TERM": "xterm"} | variables).items():
        monkeypatch.setenv(name, value)
    ours, theirs = pty.openpty()
    with os.fdopen(ours, "rb", 0) as screen, os.fdopen(theirs, "w") as terminal:
        print_text(outline(full_report())[:1], terminal)
        assert (b"\x1b[" in screen.read(4096)) == coloured


def test_a_quoted_log_cannot_drive_the_actions_runner(monkeypatch):
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    for text in ("::add-mask::x", "see ##[error]this"):
        print_text([Paragraph(text)], file := io.StringIO())
        assert re.fullmatch(rf"::stop-commands::(\w{{32}})\n{re.escape(text)}\n::\1::\n", file.getvalue())


def test_json_is_ascii_and_strict():
    text = render_json(replace(full_report(NASTY), facts=Facts(weights_gib=float("nan"))))
    assert text.isascii()
    assert "##[" not in text
    report = json.loads(text)
    assert report["facts"]["weights_gib"] is None
    assert report["model"] == "org/chat-7b" + NASTY.replace("\udc80", "?")


def test_a_log_adds_nothing_to_the_structure_of_markdown():
    blocks, inline = markdown_structure(full_report(NASTY))
    assert blocks == markdown_structure(full_report())[0]
    assert inline == {"text", "code_inline", "strong_open", "strong_close"}


@settings(max_examples=300, derandomize=True, deadline=None)
@given(
    st.lists(st.sampled_from([*"\\`*_[]()<>|~&#!-+=.:1a@$ ", "--x", "http://a.io", "www.a.io", "&lt;"])).map("".join)
)
def test_markdown_shows_any_text_as_it_is(text):
    for block in (Paragraph(text), Table("<", ("",), [(text,)])):
        markdown = render_markdown([block])
        assert shown_by_markdown(markdown).replace(" ", "") == text.replace(" ", "")
        assert not re.search("<(a|img|em|strong|s|li|h[1-6r]|blockquote|pre)[ >]", MARKDOWN.render(markdown))


def test_a_log_adds_no_element_to_a_picture():
    tags = {element.tag.split("}")[1] for element in ElementTree.fromstring(picture(full_report(NASTY))).iter()}
    assert tags == {"svg", "title", "rect", "text", "tspan"}


@pytest.mark.parametrize(
    ("change", "text"),
    [
        (Change("flag", "--max-num-seqs", "lower", None, 64), "--max-num-seqs 64"),
        (Change("flag", "--max-num-seqs", "lower", 256), "lower --max-num-seqs from 256"),
        (Change("flag", "--enforce-eager", "set", False, True), "add --enforce-eager"),
        (Change("flag", "--speculative-algorithm", "unset", "NEXTN"), "remove --speculative-algorithm"),
        (Change("flag", "--kv-cache-memory-bytes", "raise", 1 << 26, 1 << 28), "--kv-cache-memory-bytes 64M → 256M"),
        (Change("flag", "--kv-cache-memory-bytes", "lower", 1 << 31, 10**9), "--kv-cache-memory-bytes 2G → 1000000000"),
        (Change("flag", "--max-model-len", "lower", 1 << 20, 4096), "--max-model-len 1048576 → 4096"),
        (Change("env", "MAX_JOBS", "set", None, 2), "MAX_JOBS=2"),
        (Change("action", "free-gpu", "set"), "free the GPU"),
    ],
)
def test_a_change_reads_as_an_instruction(change, text):
    assert words.change_text(change) == text


def test_one_long_cell_does_not_stretch_a_table():
    rows = [("--dtype", "auto", "half"), ("--speculative-config", "x" * 120, "off"), ("--seed", "1", "2")]
    lines = render_text([Table("<<<", ("", "A", "B"), rows)]).splitlines()
    assert lines[1] == "--dtype               auto  half"
    assert lines[2].split() == list(rows[1])


def test_a_finding_does_not_repeat_a_fix():
    report = full_report()
    assert "Try:" not in render_text(outline(report))
    unfixed = replace(report, diagnosis=replace(report.diagnosis, fixes=()))
    assert "Try: --max-model-len 8192 → 5072" in render_text(outline(unfixed))


def with_fix(fix):
    report = full_report()
    return replace(report, diagnosis=replace(report.diagnosis, fixes=(fix,)))


@pytest.mark.parametrize("name", SHOWN)
def test_a_patch_takes_the_place_of_the_command(name):
    shown = " ".join(SHOWN[name](with_fix(replace(FITTED, patch=PATCH))).split())
    assert " ".join(PATCH.split()) in shown
    assert "--tool-call-parser" not in shown


def test_a_patch_keeps_its_indentation_and_can_be_applied():
    blocks = outline(with_fix(replace(FITTED, patch=PATCH)))
    assert [token.content for token in MARKDOWN.parse(render_markdown(blocks)) if token.info == "diff"] == [PATCH]
    assert textwrap.indent(PATCH, " " * 5) in render_text(blocks, 20)


@pytest.mark.parametrize("name", SHOWN)
def test_a_neighbour_is_restarted_first(name):
    shown = " ".join(SHOWN[name](with_fix(WITH_NEIGHBOUR)).split())
    assert shown.index("pid 3100") < shown.index(WITH_NEIGHBOUR.neighbour.command) < shown.index(WITH_NEIGHBOUR.command)


@pytest.mark.parametrize("name", SHOWN)
def test_a_remainder_is_called_unaccounted(name):
    shown = SHOWN[name](replace(full_report(), ledger=(Entry("overhead", 1.5, "derived"),)))
    assert "unaccounted" in shown
    assert "overhead" not in shown


@pytest.mark.parametrize("name", SHOWN)
def test_earlier_launches_are_told_and_repeats_once(name):
    failed = EarlierLaunch(1, "failed", "warmup_oom", "It ran out.", "OutOfMemoryError: 2 GiB")
    earlier = (failed, replace(failed, run=2), replace(failed, run=3, changes=FITTED.changes, cost="less at once"))
    shown = " ".join(SHOWN[name](replace(full_report(), earlier=earlier)).split())
    assert shown.count("OutOfMemoryError: 2 GiB") == 2
    assert all(part in shown for part in ("Launches 1, 2:", "Launch 3:", "--max-num-seqs 256 → 64", "Cost: less at"))


def environment_of(records):
    run = new_run()
    for record in records:
        run.feed(record)
    return render_markdown(environment(analyse(run).report, run))


def test_markdown_has_what_maintainers_ask_for():
    shown = environment_of(Story(2, driver="580.65.06", cuda="13.0").loads().fails().records)
    parts = (
        "2 × NVIDIA L4, 22.00 GiB",
        "| 580.65.06 |",
        "up to 13.0",
        "| vLLM | 0.12.0 |",
        "`--max-model-len` | 32768",
    )
    assert [part for part in parts if part not in shown] == []


def test_markdown_has_it_from_a_bare_log_too():
    story = Story().print("PyTorch version : 2.8.0+cu128").print("CUDA used to build PyTorch : 12.8")
    story.print("Nvidia driver version : 570.86.15").print("GPU 0: NVIDIA GeForce RTX 4090")
    story.say("vLLM API server version 0.12.0").say("non-default args: {'model': 'a/b', 'tool_call_parser': 'hermes'}")
    shown = environment_of(record for record in story.records if isinstance(record, Line))
    parts = ("RTX 4090", "| 570.86.15 |", "| 12.8 |", "| 2.8.0+cu128 |", "| 0.12.0 |", "`--tool-call-parser` | hermes")
    assert [part for part in parts if part not in shown] == []


def test_a_neighbour_that_is_only_planned_has_no_pid_to_stop():
    shown = SHOWN["text"](with_fix(replace(WITH_NEIGHBOUR, neighbour=replace(WITH_NEIGHBOUR.neighbour, pid=0))))
    assert "start the other engine with" in shown
    assert "pid 0" not in shown
