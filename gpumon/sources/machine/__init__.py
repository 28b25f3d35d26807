"""Sampling the machine: GPUs, processes, host memory and the engine's metrics."""
