"""Bytes to lines to events."""
