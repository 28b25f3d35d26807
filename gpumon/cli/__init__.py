"""One command a file: arguments and wiring only."""
