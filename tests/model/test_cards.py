import pytest

from gpumon.model.cards import CARDS, card_of_size, find_card
from gpumon.units import GIB


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("h100", "H100 80GB"),
        ("8xH100", "H100 80GB"),
        ("NVIDIA H100 80GB HBM3", "H100 80GB"),
        ("H100 NVL", "H100 NVL"),
        ("NVIDIA A100-SXM4-40GB", "A100 40GB"),
        ("A10", "A10"),
        ("NVIDIA A10G", "A10G"),
        ("H20", "H20 96GB"),
        ("H20 141GB", "H20 141GB"),
        ("NVIDIA H20-3e", "H20 141GB"),
        ("RTX 5080 16GB", "RTX 5080"),
        ("rtx5090", "RTX 5090"),
        ("4070ti super", "RTX 4070 Ti SUPER"),
        ("RTX 5090 Laptop 24GB", "RTX 5090 Laptop"),
        ("NVIDIA RTX PRO 6000 Blackwell Server Edition", "RTX PRO 6000"),
        ("NVIDIA GH200 480GB", "GH200 96GB"),
        ("GB10 (DGX Spark)", "GB10"),
        ("Jetson Thor", "Jetson Thor"),
        ("MI30x 192GB", "MI300X"),
        ("AMD Instinct MI355X", "MI355X"),
    ],
)
def test_names_are_matched_loosely(text, name):
    assert find_card(text).name == name


def test_every_card_is_found_by_its_own_name():
    assert [find_card(card.name) for card in CARDS] == list(CARDS)


@pytest.mark.parametrize("text", ["", "gpu", "H1000", "RTX 4080 Laptop", "RTX 3060 Ti", "Orin Nano", "0GB"])
def test_another_card_is_not_taken_for_a_known_one(text):
    assert find_card(text) is None


@pytest.mark.parametrize(
    ("text", "logged_gib"),
    [("H100", 79.11), ("H200", 139.80), ("RTX 4090", 23.52), ("RTX 5090", 31.36), ("T4", 14.56), ("MI355X", 287.98)],
)
def test_totals_are_just_under_what_engines_logged(text, logged_gib):
    assert logged_gib - 0.1 < find_card(text).total / GIB <= logged_gib


@pytest.mark.parametrize(("text", "nominal"), [("RTX 4090 48GB", 48), ("A100-SXM4-80GB MIG 2g.20gb", 20), ("X1 6G", 6)])
def test_a_stated_size_wins(text, nominal):
    assert 0.9 * nominal < find_card(text).total / GIB < nominal


def test_a_card_knows_its_platform():
    assert (find_card("spark gb10").unified, find_card("L4").unified) == (True, False)
    assert (find_card("RTX 4090 48GB").compute, find_card("MI300X").compute) == ((8, 9), None)
    assert (find_card("L4").vendor, find_card("MI300X").vendor, card_of_size(GIB).vendor) == ("nvidia", "amd", None)


def test_a_nominal_size_loses_the_reserve_and_a_measured_one_does_not():
    assert card_of_size(80 * GIB).total / GIB == pytest.approx(79.15, abs=0.1)
    assert card_of_size(32 * GIB).total / GIB == pytest.approx(31.36, abs=0.1)
    assert card_of_size(int(15.92 * GIB)).total == int(15.92 * GIB)
