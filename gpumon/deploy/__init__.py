"""Reads and edits the files that hold an engine's flags. It is handed their content, and runs and renders nothing."""
