"""Launching, following and stopping an engine."""
