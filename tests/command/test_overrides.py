import pytest

from gpumon.command import overrides


def test_overrides_and_flags_are_read_with_their_types():
    words = [
        "python",
        "-m",
        "x",
        "a.b=1",
        "+c.d=0.5",
        "e=True",
        "f=null",
        "g=[x]",
        "a.b=2",
        "--on",
        "--size",
        "4",
        "--joined=false",
        "--last",
    ]
    assert overrides.read_settings(words) == {
        "a.b": 2,
        "c.d": 0.5,
        "e": True,
        "f": None,
        "g": "[x]",
        "--on": True,
        "--size": 4,
        "--joined": False,
        "--last": True,
    }


@pytest.mark.parametrize(
    ("before", "changed", "bare_switches", "after"),
    [
        ("x a.b=1 ++a.b=2 c=3", {"a.b": 4}, False, "x a.b=1 ++a.b=4 c=3"),
        ("x c=3", {"a.b": False}, False, "x c=3 a.b=False"),
        ("x --size=8 --other 1", {"--size": 4, "--other": 2}, False, "x --size=4 --other 2"),
        ("x --offload true --on", {"--offload": False, "--sleep": True}, False, "x --offload false --on --sleep true"),
        ("x --offload --size 8", {"--offload": False, "--sleep": True}, True, "x --size 8 --sleep"),
    ],
)
def test_a_setting_is_edited_where_it_stands(before, changed, bare_switches, after):
    assert overrides.edited(before.split(), changed, bare_switches=bare_switches) == after.split()


def test_a_printed_list_gives_its_whole_words():
    words = ["a=1", "logger=['console']", 'b="it\'s"']
    assert overrides.listed(f"{words}"[:-1] + ", 'cut=sho") == words
