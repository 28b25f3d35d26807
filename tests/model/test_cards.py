import pytest

from gpumon.model.cards import CARDS, card_of_size, common_cards, find_card, other_sizes, split_count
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
        ("NVIDIA GH200 120GB", "GH200 96GB"),
        ("NVIDIA GH200 144G HBM3e", "GH200 144GB"),
        ("NVIDIA RTX 5000 Ada Generation", "RTX 5000 Ada"),
        ("NVIDIA GeForce RTX 4080 Laptop GPU", "RTX 4080 Laptop"),
        ("RTX 5880", "RTX 5880 Ada"),
        ("r9700", "Radeon AI PRO R9700"),
        ("AMD Radeon RX 9070 XT", "RX 9070 XT"),
        ("gfx1151", "Strix Halo"),
        ("Intel Arc Pro B70", "Arc Pro B70"),
        ("Ascend 910B2", "Ascend 910B"),
    ],
)
def test_names_are_matched_loosely(text, name):
    assert find_card(text).name == name


def test_every_card_is_found_by_its_own_name():
    assert [find_card(card.name) for card in CARDS] == list(CARDS)


@pytest.mark.parametrize("text", ["", "gpu", "H1000", "RTX A4000 Laptop", "RTX 3050 Ti", "RTX 6000", "0GB"])
def test_another_card_is_not_taken_for_a_known_one(text):
    assert find_card(text) is None


@pytest.mark.parametrize(
    ("text", "logged_gib"),
    [("H100", 79.19), ("H200", 139.80), ("RTX 4090", 23.52), ("RTX 5090", 31.36), ("T4", 14.56), ("MI355X", 287.98)],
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


@pytest.mark.parametrize(
    ("text", "gib", "compute"),
    [
        ("NVIDIA RTX6000-Ada-16Q", 15.77, (8, 9)),
        ("GRID A100D-40C", 39.4, (8, 0)),
        ("NVIDIA A100-SXM4-40GB MIG 1g.5gb", 4.75, (8, 0)),
        ("NVIDIA H200 MIG 2g.35gb", 32.5, (9, 0)),
    ],
)
def test_a_slice_has_its_own_size(text, gib, compute):
    assert (find_card(text).total / GIB, find_card(text).compute) == (pytest.approx(gib, abs=0.05), compute)


@pytest.mark.parametrize(
    ("text", "names"),
    [("A100", ["A100 40GB"]), ("H100", ["H100 NVL"]), ("H100 NVL", []), ("A100 80GB", []), ("L4", []), ("gpu", [])],
)
def test_a_bare_name_may_mean_another_size(text, names):
    assert [card.name for card in other_sizes(text)] == names


@pytest.mark.parametrize(
    ("text", "split"),
    [
        ("2xH100", (2, "H100")),
        ("8 x RTX 4090", (8, "RTX 4090")),
        ("MI300X x4", (4, "MI300X")),
        ("MI300X", (None, "MI300X")),
        ("7900 XTX", (None, "7900 XTX")),
    ],
)
def test_a_name_may_carry_a_count(text, split):
    assert split_count(text) == split


def test_the_common_cards_are_of_one_vendor_and_ascend():
    assert {card.vendor for card in common_cards()} == {"nvidia"}
    assert [card.nominal_gb for card in common_cards("amd")] == [24, 32, 64, 192, 256, 288]
