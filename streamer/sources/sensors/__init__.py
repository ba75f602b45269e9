"""The ship's position and thermosalinograph, joined to frames by time."""

from streamer.sources.sensors.log import SensorLog

__all__ = ["SensorLog"]
