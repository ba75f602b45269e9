"""One reader for each instrument, the ship's sensors, and the simulator."""
