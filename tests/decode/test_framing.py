import json
import unicodedata
from itertools import count, pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpumon.decode.framing import CUT_MARK, MAX_LINE, Framer
from gpumon.decode.text import plain
from gpumon.errors import InputError
from tests.decode.samples import SGLANG, VLLM, events_of, framed, lines_of

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=150)

FRAGMENTS = [
    *(line.encode() for line in VLLM + SGLANG),
    *(b"\n", b"\n", b"\r", b"\r\n", b"\x1b[1;36m", b"\x1b]0;title\x07", b"\x1b", b"\0", "█é".encode(), b"a-1  | "),
    *(b'{"log":"', b'\\n","stream":"stdout"}', b'{"message":', b"}", b"2025-13-45T99:00:00Z stdout P ", b" 2it/s]"),
    *(b"--api-key ", b"token='", b"CUDA out", b"^M", b"[0m", b"time,message\n", b'[{"', b"\xff\xfe"),
]
streams = st.lists(st.sampled_from(FRAGMENTS) | st.binary(max_size=8), max_size=25).map(b"".join)


def texts(data):
    return [line.text for line in framed(data)]


def test_lines_end_at_either_break():
    assert texts(b"a\r\n\r\n\rbar 1\rbar 2\n\nlast") == ["a", "", "bar 1", "bar 2", "", "last"]


def test_streams_share_one_numbering_and_a_line_has_the_time_of_its_end():
    numbers = count(1)
    out, err = Framer("stdout", numbers), Framer("stderr", numbers)
    lines = out.feed(1.0, b"sl") + err.feed(2.0, b"quick\n") + out.feed(3.0, b"ow\n") + out.close(4.0)
    assert [(line.t, line.number, line.text, line.source) for line in lines] == [
        (2.0, 1, "quick", "stderr"),
        (3.0, 2, "slow", "stdout"),
    ]


def test_a_redrawn_bar_keeps_its_container():
    assert texts(b"chat-1  | 1%\r2%\r3%\nend\n") == ["chat-1  | 1%", "chat-1  | 2%", "chat-1  | 3%", "end"]


@pytest.mark.parametrize("size", [1000, 1 << 20])
def test_an_endless_line_is_cut(size):
    framer = Framer("stdout", count(1))
    data = b"x" * (3 * MAX_LINE) + b"\nnext\n"
    lines = [line for at in range(0, len(data), size) for line in framer.feed(0, data[at : at + size])]
    assert [line.text for line in lines] == ["x" * MAX_LINE + CUT_MARK, "next"]


def test_json_logging_is_read_as_the_engines_own_format():
    entry = {"asctime": "03-09 10:00:00", "levelname": "ERROR", "processName": "Worker", "process": 7}
    entry |= {"message": "Failed with api_key='hunter2'", "exc_info": "Traceback:\nKeyError: 1"}
    assert texts(json.dumps(entry).encode()) == [
        "(Worker pid=7) ERROR 03-09 10:00:00 Failed with api_key='<redacted>'",
        "(Worker pid=7) Traceback:",
        "(Worker pid=7) KeyError: 1",
    ]


@pytest.mark.parametrize("text", ['{"text": "an answer", "index": 0}', '{"a": 1}', '{"log": "cut', "sizes {1, 2}"])
def test_other_json_stays_as_it_is(text):
    assert texts(text.encode()) == [text]


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("\x1b[2J\x1b[1;31mred\x1b[0m", "red"),
        ("\x1b]52;c;aGk=\x07a\x1b]8;;http://x\x1b\\b", "ab"),
        ("a\x1bcb\x9b2Jc\x1b[", "abc"),
        ("a\x07\x08\u202eb\nc\td", "ab c    d"),
        ("[bold]█ é[/bold]", "[bold]█ é[/bold]"),
    ],
)
def test_plain(text, shown):
    assert plain(text) == shown


@seeded
@given(st.text(st.characters() | st.sampled_from("\x1b[]0m\x9b\ud800")))
def test_plain_leaves_no_control_character(text):
    assert not {unicodedata.category(character) for character in plain(text)} & {"Cc", "Cs"}


@seeded
@given(streams, st.data())
def test_splitting_the_input_anywhere_changes_nothing(stream, data):
    cuts = [0, *sorted(data.draw(st.lists(st.integers(0, len(stream))))), len(stream)]
    framer = Framer("stderr", count(1))
    lines = [line for start, end in pairwise(cuts) for line in framer.feed(0.0, stream[start:end])]
    assert lines + framer.close(0.0) == framed(stream)


@seeded
@given(streams | st.binary())
def test_no_bytes_crash_the_decoder(stream):
    lines = framed(stream)
    events_of(lines)
    try:
        lines += lines_of(stream)
    except InputError as error:
        assert str(error).startswith("1.log is ")
    else:
        assert events_of(lines_of(stream, every_line=False)) == events_of(lines_of(stream))
    assert all(plain(line.text) == line.text for line in lines)
