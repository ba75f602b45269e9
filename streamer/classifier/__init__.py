"""From a crop to a verdict: canvas, descriptors, prototype embedding, the model file and inference."""
