from itertools import count

from gpumon.records import Header, Line, Memory
from gpumon.sources.playback import Playback

RECORDS = [
    Header(1, "0", "real"),
    Line(0, 1, "begins"),
    *(Memory(t, (t,)) for t in range(1, 60)),
    Line(60, 2, "after a silence"),
    Line(None, 3, "  with no time of its own"),
    Line(100, 4, "ends"),
]


class Player:
    def __init__(self, records=RECORDS, duration=100, speed=1):
        self.clock = 1000.0
        self.playback = Playback(lambda: records, duration, speed, lambda: self.clock)

    def after(self, seconds):
        self.clock += seconds
        return [record for batch in iter(self.playback.poll, []) for record in batch]


def test_records_arrive_at_their_time_and_speed():
    player = Player(speed=2)
    assert player.after(5) == RECORDS[:2]  # the screen's own start-up is not played
    assert player.after(1.25) == RECORDS[2:4]
    assert player.playback.now == 2.5
    player.playback.change_speed(10)
    assert player.after(3) == RECORDS[4:-1]
    assert not player.playback.finished
    assert player.after(60) == RECORDS[-1:]
    assert (player.playback.finished, player.playback.now) == (True, 100)


def test_a_pause_holds_the_clock():
    player = Player()
    player.after(0)
    player.playback.toggle_pause()
    assert player.after(50) == []
    player.playback.toggle_pause()
    assert player.after(1) == [Memory(1, (1,))]


def test_skipping_a_silence_keeps_its_samples_and_stops_at_the_next_line():
    player = Player()
    player.after(0)
    player.playback.skip_silence()
    assert player.after(0) == RECORDS[2:-1]
    assert player.playback.now == 60


def test_seeking_forward_goes_on_and_seeking_back_starts_over():
    player = Player()
    assert not player.playback.seek(1e9)
    assert player.after(0) == RECORDS
    assert player.playback.seek(2)
    assert player.after(0) == RECORDS[:4]
    assert not player.playback.finished


def test_a_log_without_timestamps_is_shown_at_once():
    lines = [Line(None, number, "text") for number in range(1, 1000)]
    player = Player(lines, duration=0)
    assert player.after(0) == lines
    assert player.playback.finished


def test_input_is_read_only_as_far_as_it_is_played():
    numbers = count(1)
    playback = Player((Line(number / 1000, number, "") for number in numbers), duration=1e9).playback
    playback.seek(1e6)
    batch = playback.poll()
    assert next(numbers) <= len(batch) + 2 < 1000
    assert playback.now == batch[-1].t  # the clock does not run ahead of what was handed over
