"""What is known of models and cards before anything runs."""
