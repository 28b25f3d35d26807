"""Bundled runs, installed as gpumon.recordings."""
