"""Plankton abundance from a camera's frames, while the ship is still on station."""

import os

__version__ = "0.2.0"

# Each library reads these once, when it is first imported.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["OPENCV_IO_MAX_IMAGE_PIXELS"] = str(16 * 2**20)
os.environ.setdefault("OPENCV_LOG_LEVEL", "SILENT")
