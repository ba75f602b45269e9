"""Pixels in, objects out: decoding, deinterlacing, background, detection and measurement."""

import cv2

# Work is spread by frame, so OpenCV's own thread pool would only compete with it.
cv2.setNumThreads(1)
