"""Teaching at sea: what to label next, the random audit, and retraining on the labels."""
