"""Tables of log line shapes, installed as gpumon.parsers."""
