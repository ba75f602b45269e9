"""A crop as numbers: its canvas, bag of local descriptors, global features and prototype distances."""
