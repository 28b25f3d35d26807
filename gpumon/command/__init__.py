"""Reading and editing an engine's command line."""
