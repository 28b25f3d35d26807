"""From a run to its report."""

from dataclasses import dataclass

from gpumon.report.schema import Report
from gpumon.run.series import Series


@dataclass(frozen=True)
class Analysis:
    """One launch's report, and what a picture of it needs besides."""

    report: Report
    logged_memory: Series  # memory in use as the log's figures give it, for a run with no samples
    failed_at: float | None
