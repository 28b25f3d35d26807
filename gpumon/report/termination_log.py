"""Kubernetes shows this file as the reason why a container ended."""

import os
from contextlib import suppress
from pathlib import Path

from gpumon.report.words import fix_text, status_text
from gpumon.schema import Report

PATH = Path("/dev/termination-log")
_LIMIT = 4096  # the kubelet's


def write_termination_log(report: Report, path: Path = PATH) -> None:
    """Only where the file exists. What the engine wrote there stays, if there is room."""
    diagnosis = report.diagnosis
    lines = [f"gpumon: {status_text(report)} ({diagnosis.cause})", diagnosis.summary]
    lines += [f"Fix: {fix_text(fix)}" for fix in diagnosis.fixes]
    lines += filter(None, [diagnosis.error])
    with suppress(OSError), os.fdopen(os.open(path, os.O_RDWR | os.O_NONBLOCK), "r+b") as file:
        text = "".join(f"{line}\n" for line in lines).encode(errors="replace") + file.read(_LIMIT)
        file.seek(0)
        file.write(text[:_LIMIT].decode(errors="ignore").encode())
        file.truncate()
