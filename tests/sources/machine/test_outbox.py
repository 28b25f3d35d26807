from gpumon.records import Machine, Memory, Notice, Process, Processes
from gpumon.sources.machine.outbox import LIMIT, Outbox


def test_unpolled_samples_are_bounded_and_keep_their_peaks_and_order():
    outbox = Outbox()
    peaks = [Memory(700, (900, 1)), Memory(9000, (1, 800)), Processes(5000, (Process(7, 0, "a", "engine", 500),))]
    special = {record.t: record for record in [Machine(0), Notice(3, "once"), *peaks]}
    for t in range(10 * LIMIT):
        passing = Processes(t, (Process(1000 + t, 0, "b", "other", 2),))
        outbox.put(special.get(t) or (Memory(t, (t % 5, None)) if t % 2 else passing))
    records = [record for batch in iter(outbox.take, []) for record in batch]
    assert len(records) <= LIMIT
    assert all(record in records for record in special.values())
    assert [record.t for record in records] == sorted(record.t for record in records)
    assert records[-1].t == 10 * LIMIT - 1
