"""Training, teaching and evaluating models."""
