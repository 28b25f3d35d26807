from gpumon.run.series import Series


def test_a_long_run_keeps_its_start_and_its_peak_in_bounded_memory():
    series = Series()
    for t in range(200_000):
        series.add(t, 1000 if t == 77_777 else t % 7)
    assert len(series.times) <= 8192
    assert [series.at(t) for t in range(100)] == [t % 7 for t in range(100)]
    assert series.peak(70_000, 80_000) == 1000


def test_a_spike_shows_at_any_zoom():
    series = Series()
    for t, value in ((0, 1), (500, 9), (500.15, 1)):
        series.add(t, value)
    assert all(9 in series.columns(0, 3600, count) for count in (1, 7, 80, 5000))


def test_a_value_holds_until_the_next_and_nothing_precedes_the_first():
    series = Series()
    series.add(2, 5)
    assert series.columns(0, 4, 4) == [None, None, 5, 5]
