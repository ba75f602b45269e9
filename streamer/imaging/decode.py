"""Turns image files and raw pixels into 8-bit grey."""

import cv2
import numpy as np

from streamer.base.errors import InputError
from streamer.base.pixel_size import PixelSize
from streamer.base.records import Buffer, Image
from streamer.base.wire import Header

_JPEG = b"\xff\xd8"
_BRIGHTNESS = cv2.IMREAD_ANYDEPTH | cv2.IMREAD_IGNORE_ORIENTATION


class Encoded(bytes):
    """A PNG file that still has its pixels, so that the process which made it need not decode it."""

    pixels: Image

    @classmethod
    def of(cls, image: Image) -> "Encoded":
        file = cls(encode(image))
        file.pixels = np.ascontiguousarray(image)
        return file


def decode(data: Buffer, flags: int = cv2.IMREAD_UNCHANGED) -> Image:
    """An image file's pixels at their own depth: grey, BGR or BGRA."""
    try:
        image = cv2.imdecode(np.frombuffer(data, np.uint8), flags)
    except cv2.error as error:
        too_large = "CV_IO_MAX_IMAGE" in str(error)
        raise InputError("an image is larger than 16 megapixels" if too_large else "an image is empty") from error
    if image is None:
        raise InputError("an image is cut short, damaged or not an image")
    if image.dtype not in (np.uint8, np.uint16):
        raise InputError("an image has neither 8 nor 16 bits a sample")
    return image


def decode_grey(data: Buffer) -> Image:
    if isinstance(data, Encoded):
        return grey(data.pixels)
    # A JPEG holds its brightness apart from its colours, which then need no unpacking.
    return decode(data, _BRIGHTNESS) if data[:2] == _JPEG else grey(decode(data))


def encode(image: Image) -> bytes:
    """A PNG file of grey or BGR pixels."""
    return cv2.imencode(".png", image)[1].tobytes()


def frame_pixels(header: Header, data: Buffer) -> Image:
    """A frame in grey, at its own depth."""
    if header.encoding != "raw":
        image = decode_grey(data)
        if (header.height or image.shape[0], header.width or image.shape[1]) != image.shape[:2]:
            raise InputError("the picture's size differs from the header's width and height")
        return image
    dtype = np.dtype("<u2" if header.dtype == "uint16" else "u1")
    height, width = header.height or 0, header.width or 0
    if len(data) != height * width * header.channels * dtype.itemsize:
        raise InputError("the payload's length does not match width, height, channels and dtype")
    pixels = np.frombuffer(data, dtype)
    if header.channels == 1:
        return pixels.reshape(height, width)
    return cv2.cvtColor(pixels.reshape(height, width, 3), cv2.COLOR_RGB2GRAY)


def grey(image: Image) -> Image:
    if image.ndim == 2:
        return image
    if image.shape[2] == 2:
        return np.ascontiguousarray(image[:, :, 0])
    return cv2.cvtColor(image, cv2.COLOR_BGR2GRAY if image.shape[2] == 3 else cv2.COLOR_BGRA2GRAY)


def bits_used(image: Image) -> int:
    """The smallest usual sensor depth that holds every pixel."""
    if image.dtype == np.uint8:
        return 8
    needed = int(image.max()).bit_length()
    if needed > 10 and not (image[::8] & 63).any():
        return 16  # ten bits at the top of the word, as the digital VPR writes them
    return max(8, needed + needed % 2)


def eight_bit(image: Image, bits: int) -> Image:
    if image.dtype == np.uint8:
        return image
    scale = 2.0 ** (8 - bits)
    # The offset turns OpenCV's rounding into a plain shift.
    return cv2.convertScaleAbs(image, alpha=scale, beta=(scale - 1) / 2)


def square_pixels(crop: Image, size: PixelSize | None) -> Image:
    """Stretch a crop so that both sides of a pixel are as long as the shorter one."""
    if size is None or size.x == size.y:
        return crop
    return cv2.resize(crop, None, fx=size.x / size.side, fy=size.y / size.side)


def crop_pixels(data: Buffer, bits: int | None = None) -> Image:
    """A crop's file in 8-bit grey."""
    image = decode_grey(data)
    return eight_bit(image, bits or bits_used(image))
