"""One watch of a machine or one input: its samples, its log, and the launches found in it."""

from collections import deque

from gpumon.decode.decoder import Decoder
from gpumon.decode.event import Event
from gpumon.records import Exit, Header, Line, Metrics, Notice, Record, Setup, Signal, Started
from gpumon.run.hardware import Hardware
from gpumon.run.hints import Hints
from gpumon.run.launch import Launch
from gpumon.run.load import Load
from gpumon.run.log import Log, LogEntry


class Run:
    def __init__(self, hints: Hints | None = None) -> None:
        self.hints = hints or Hints()
        self.header: Header | None = None
        self.hardware = Hardware()
        self.load = Load()
        self.log = Log()
        self.launches = [Launch()]
        self.notices: deque[Notice] = deque(maxlen=50)
        self.now = 0.0
        self.revision = 0  # moves with all but samples and plain lines: a view may keep its analysis until then
        self._decoder = Decoder()
