import pytest

from gpumon.decode.decoder import Decoder
from gpumon.decode.patterns import UNITS, Pattern
from gpumon.decode.settings import parse_settings
from gpumon.decode.tables import TableError, bundled_rows, parse_table
from gpumon.units import GIB, MIB
from tests.decode.samples import framed

SIZE_UNITS = [UNITS[name] for name in ("GiB", "MiB", "GB", "size", "sizes")]


@pytest.mark.parametrize("row", bundled_rows(examples=True), ids=lambda row: f"{row.table}-{row.event}")
def test_each_example_gives_its_values(row):
    assert row.examples, f"{row.label} has no example"
    units = {name: unit for pattern in row.patterns for name, unit in pattern.units.items()}
    for example in row.examples:
        decoder = Decoder()
        events = [event for line in framed(example.text.encode()) for event in decoder.feed(line)]
        own = [event for event in events if (event.table, event.name) == (row.table, row.event)]
        assert own and not decoder.problems, f"{row.label} does not match {example.text!r}"
        values = own[-1].values
        assert values.keys() == example.values.keys(), example.text
        for name, expected in example.values.items():
            value = values[name]
            if units.get(name) is UNITS["settings"]:
                assert {key: value.get(key) for key in expected} == expected, example.text
            elif units.get(name) in SIZE_UNITS:
                in_gib = [each / GIB for each in value] if isinstance(value, list) else value / GIB
                assert in_gib == pytest.approx(expected, abs=0.001), example.text
            else:
                assert value == expected, example.text


@pytest.mark.parametrize(
    ("row", "complaint"),
    [
        ('keyword = "a"\nkind = "nonsense"', "kind"),
        ('keyword = "a"\nphase = "lunch"', "phase"),
        ('keyword = "a"\npatern = "a"', "patern"),
        ('keyword = ["a", " "]', "empty"),
        ("", "keyword"),
    ],
)
def test_a_malformed_row_is_named(row, complaint):
    with pytest.raises(TableError, match=rf"mine\.toml, row 2 \(second\).*{complaint}"):
        parse_table("mine", f'[[line]]\nevent = "first"\nkeyword = "a"\n[[line]]\nevent = "second"\n{row}')


@pytest.mark.parametrize("text", ["[[line", "[[lines]]", "line = 3"])
def test_a_malformed_table_is_named(text):
    with pytest.raises(TableError, match=r"mine\.toml"):
        parse_table("mine", text)


@pytest.mark.parametrize(
    ("pattern", "message", "values"),
    [
        ("left: {x:GiB} GiB", "left:    -1.5 GiB", {"x": -1536 * MIB}),
        ("{x:MiB} MB", "took 12 MB", {"x": 12 * MIB}),
        ("{x:size}", "100 bytes", {"x": 100}),
        (r"(?x) of \s {x:size} \.", "of 2.00 KiB.", {"x": 2048}),
        ("(?:{x:sizes},? ?)+", "1 GiB, 2MB", {"x": [GIB, 2 * MIB]}),
        (".*{x:count} tokens", "size: 1,150,745 tokens", {"x": 1_150_745}),
        (".*{x:GiB} GiB", "free: -12.5 GiB", {"x": -12.5 * GIB}),
        ("(?:{x:counts},? ?)+", "1, 2,3", {"x": [1, 2, 3]}),
        ("code {x:count}", "code -9", {"x": -9}),
        ("{x:number}", "fraction 1e-05.", {"x": 0.00001}),
        ("{x:percent}%", "99.9%", {"x": 0.999}),
        ("a{x:count}|b{x:count}(?P<rest>c)?", "b7", {"x": 7}),
        (r"(?P<x>[a ]{2})\d{1,2}", "a 12", {"x": "a "}),
    ],
)
def test_units(pattern, message, values):
    assert Pattern(pattern).search(message).values == values


@pytest.mark.parametrize("pattern", ["{x:furlongs}", "{x:GiB} GiB|{x:MiB} MiB"])
def test_a_wrong_unit_is_refused(pattern):
    with pytest.raises(ValueError, match="unit"):
        Pattern(pattern)


@pytest.mark.parametrize(
    ("dump", "settings"),
    [
        ("a=1, b=-0.5, c=None, d=True, e='x, y'", {"a": 1, "b": -0.5, "c": None, "d": True, "e": "x, y"}),
        ("Namespace(a=[1, 2], b=torch.bfloat16) and more, c=1", {"a": "[1, 2]", "b": "torch.bfloat16"}),
        ("ServerArgs(g=Graph(bs=[1], b=2), b=3)", {"g": "Graph(bs=[1], b=2)", "b": 3}),
        ("{'a': {'b': ')'}, \"c\": \"it's\", 'd': '7'}", {"a": "{'b': ')'}", "c": "it's", "d": "7"}),
        ("a=<function f at 0x7f>, b=<Mode.X: (1, 2)>", {"a": "<function f at 0x7f>", "b": "<Mode.X: (1, 2)>"}),
        ("ServerArgs(a=1, ..., b=2, c=..., ...)", {"a": 1, "b": 2}),
        ("ServerArgs(a=1, fraction=0.8", {"a": 1}),
        ("{'a': 1, 'b': 'org/na", {"a": 1}),
        pytest.param("a=1, b=" + '\\"' * 200_001, {"a": 1}, id="quotes that never close"),
        ("a=1, b=[1, 2", {"a": 1}),
        ("{'api_key': ['k'], 'hf_token': 'h', 'max_tokens': 5}", {"max_tokens": 5}),
        ("a=__import__('os').getpid()", {"a": "__import__('os').getpid()"}),
    ],
)
def test_settings(dump, settings):
    assert parse_settings(dump) == settings


def test_leaving_out_the_examples_changes_no_row():
    def shapes(rows):
        return [
            {name: value for name, value in vars(row).items() if name not in ("examples", "_patterns")} for row in rows
        ]

    assert shapes(bundled_rows()) == shapes(bundled_rows(examples=True))
