"""Dorkó and Schmid's discriminative parts: finds a target in clutter, from pictures labelled only as a whole."""
