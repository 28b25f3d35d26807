"""What each engine's lines mean, its flags and its sizing model."""
