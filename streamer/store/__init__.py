"""The data folder: one SQLite file of runs, windows, objects, pictures and alerts."""
