"""A pydicom plugin that decodes with imagecodecs.

pydicom's own plugins for lossless and 12-bit JPEG are under the GPL, or have no build for this Python.
"""

from typing import Any

import imagecodecs
from pydicom import uid
from pydicom.pixels import get_decoder
from pydicom.pixels.decoders.base import DecodeRunner

PLUGIN_NAME = "pcp-toolkit"
JPEG = (uid.JPEGBaseline8Bit, uid.JPEGExtended12Bit, uid.JPEGLossless, uid.JPEGLosslessSV1)
JPEG_LS = (uid.JPEGLSLossless, uid.JPEGLSNearLossless)
JPEG_2000 = (uid.JPEG2000Lossless, uid.JPEG2000, uid.HTJ2KLossless, uid.HTJ2KLosslessRPCL, uid.HTJ2K)
COMPRESSED_SYNTAXES = (*JPEG, *JPEG_LS, *JPEG_2000, uid.RLELossless)


def is_available(syntax: str) -> bool:
    """Return whether the plugin decodes the transfer `syntax`."""
    return syntax in COMPRESSED_SYNTAXES


def decode_frame(stream: bytes, runner: DecodeRunner) -> bytes:
    """Return the samples of the compressed frame `stream`, which `runner` describes."""
    syntax = runner.transfer_syntax
    # Limit the output to the size in the DICOM header, whatever size the stream declares.
    buffer: Any = bytearray(
        runner.rows * runner.columns * runner.samples_per_pixel * runner.pixel_dtype.itemsize
    )
    runner.set_option("planar_configuration", int(syntax == uid.RLELossless))
    if syntax == uid.RLELossless:
        return bytes(imagecodecs.dicomrle_decode(stream, runner.pixel_dtype, out=buffer))
    if syntax in JPEG:
        if b"\xff\xd9" not in stream:  # libjpeg would fill the missing rows with gray
            raise ValueError("its JPEG data has no end-of-image marker")
        color_space = "RGB" if runner.samples_per_pixel == 3 else None  # pydicom converts it
        samples = imagecodecs.jpeg8_decode(
            stream, colorspace=color_space, outcolorspace=color_space, out=buffer
        )
    elif syntax in JPEG_LS:
        samples = imagecodecs.jpegls_decode(stream, planar=False, out=buffer)
    else:
        samples = imagecodecs.jpeg2k_decode(stream, planar=False, out=buffer)
    return samples.astype(runner.pixel_dtype, copy=False).tobytes()


for _syntax in COMPRESSED_SYNTAXES:
    get_decoder(_syntax).add_plugin(PLUGIN_NAME, (__name__, decode_frame.__name__))
