"""What moves while the engine serves."""

from gpumon.run.series import Series


class Load:
    """From the log and from /metrics, on the run's time axis."""

    def __init__(self) -> None:
        self.kv_usage = Series()  # 0 to 1
        self.running = Series()
        self.waiting = Series()
        self.preemptions = Series()  # a running total, retractions included
        self.throughput = Series()  # generated tokens a second

    def add(
        self,
        t: float,
        kv_usage: float | None,
        running: int | None,
        waiting: int | None,
        preemptions: int | None,
        throughput: float | None,
    ) -> None:
        pairs = (
            (self.kv_usage, kv_usage),
            (self.running, running),
            (self.waiting, waiting),
            (self.preemptions, preemptions),
            (self.throughput, throughput),
        )
        for series, value in pairs:
            if value is not None:
                series.add(t, value)
