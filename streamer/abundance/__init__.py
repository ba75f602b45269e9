"""Counts with their volumes: the frame ledger, tallies, intervals, correction, and time and depth bins."""
