"""The model file, and inference with it."""
