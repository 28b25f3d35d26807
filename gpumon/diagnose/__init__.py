"""Causes, findings and the solver. Names no engine."""
