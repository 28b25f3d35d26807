"""RL frameworks that run an engine beside a trainer. Each is a table of keys and remedies, not an engine."""
