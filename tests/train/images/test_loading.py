import io
import os
import struct
import subprocess
import sys
import zlib

import imagecodecs
import numpy as np
import pytest
from PIL import Image, ImageOps

from pcp_train.images import raster
from pcp_train.images.base import UnreadableImageError
from pcp_train.images.loading import compute_image_digests, decode_source
from pcp_train.images.preprocessing import Preprocessing

COLOR = np.random.default_rng(0).integers(0, 256, (40, 40, 3), dtype=np.uint8)
GRAY = COLOR[..., 0].copy()


def encode_image(image, format, mode=None, **options):
    image = Image.fromarray(image) if isinstance(image, np.ndarray) else image
    file = io.BytesIO()
    image.convert(mode or image.mode).save(file, format, **options)
    return file.getvalue()


def scale_to_bits(image, bits):
    return (image * ((2**bits - 1) / 255)).round().astype(np.uint16)


def make_png_chunk(kind, data):
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))


def insert_png_chunk(png, kind, data):
    return png[:33] + make_png_chunk(kind, data) + png[33:]


def encode_interlaced_png(gray):
    passes = [
        (0, 8, 0, 8),
        (0, 8, 4, 8),
        (4, 8, 0, 4),
        (0, 4, 2, 4),
        (2, 4, 0, 2),
        (0, 2, 1, 2),
        (1, 2, 0, 1),
    ]
    rows = b"".join(
        b"\0" + row.tobytes() for y, down, x, across in passes for row in gray[y::down, x::across]
    )
    plain = encode_image(gray, "PNG")
    return (
        plain[:8]
        + make_png_chunk(b"IHDR", plain[16:28] + b"\1")
        + make_png_chunk(b"IDAT", zlib.compress(rows))
        + plain[-12:]
    )


GRAY_FORMATS = {
    "PNG": encode_image(GRAY, "PNG"),
    "with alpha": encode_image(GRAY, "PNG", "LA"),
    "palette PNG": encode_image(GRAY, "PNG", "P"),
    "palette PNG with a transparent entry": encode_image(GRAY, "PNG", "P", transparency=7),
    "palette BMP": encode_image(GRAY, "BMP", "P"),
    "PNG with damaged EXIF": encode_image(GRAY, "PNG", exif=b"not what EXIF holds"),
    "interlaced PNG": encode_interlaced_png(GRAY),
    "GIF": encode_image(GRAY, "GIF"),
    "16-bit PNG": encode_image(scale_to_bits(GRAY, 16), "PNG"),
    "12 bits in a PNG": encode_image(scale_to_bits(GRAY, 12), "PNG"),
    "16-bit TIFF": encode_image(scale_to_bits(GRAY, 16), "TIFF", compression="tiff_lzw"),
    "12 bits in a TIFF": encode_image(scale_to_bits(GRAY, 12), "TIFF"),
    "big-endian TIFF": imagecodecs.tiff_encode(scale_to_bits(GRAY, 12), byteorder=">"),
    "signed TIFF": imagecodecs.tiff_encode(scale_to_bits(GRAY, 12).astype(np.int16) - 1024),
    "white-is-zero TIFF": imagecodecs.tiff_encode(scale_to_bits(255 - GRAY, 12), photometric="miniswhite"),
    "10 bits in a PNG": encode_image(scale_to_bits(GRAY, 10), "PNG"),
    "14 bits in a PNG": encode_image(scale_to_bits(GRAY, 14), "PNG"),
    "floats from -1 to 1": encode_image((GRAY / 127.5 - 1).astype(np.float32), "TIFF"),
    "z-scores": encode_image(((GRAY - GRAY.mean()) / GRAY.std()).astype(np.float32), "TIFF"),
    "float TIFF": encode_image(np.where(GRAY, GRAY / 255, np.nan).astype(np.float32), "TIFF"),
}
COLOR_FORMATS = {
    "RGBA": encode_image(COLOR, "PNG", "RGBA"),
    "CMYK": encode_image(COLOR, "TIFF", "CMYK"),
    "BMP": encode_image(COLOR, "BMP"),
    "WebP": encode_image(COLOR, "WEBP", lossless=True),
    "16-bit PNG": imagecodecs.png_encode(scale_to_bits(COLOR, 16)),
    "12 bits in a PNG": imagecodecs.png_encode(scale_to_bits(COLOR, 12)),
    "12 bits in a TIFF": imagecodecs.tiff_encode(scale_to_bits(COLOR, 12), photometric="rgb"),
    "12 bits in a 16-bit JPEG 2000": imagecodecs.jpeg2k_encode(scale_to_bits(COLOR, 12), bitspersample=16),
    "12 bits in a 16-bit PPM": b"P6 40 40 65535\n" + scale_to_bits(COLOR, 12).astype(">u2").tobytes(),
    "8-bit PPM": encode_image(COLOR, "PPM"),
    "12 bits in a TIFF's planes": imagecodecs.tiff_encode(
        scale_to_bits(COLOR, 12).transpose(2, 0, 1).copy(), photometric="rgb", planarconfig="separate"
    ),
}


@pytest.mark.parametrize("variant", GRAY_FORMATS)
def test_each_variant_of_a_gray_image_gives_the_same_pixels(write_file, variant, render_file):
    np.testing.assert_equal(render_file(write_file("x.jpg", GRAY_FORMATS[variant])), np.dstack([GRAY] * 3))


@pytest.mark.parametrize("variant", COLOR_FORMATS)
def test_each_variant_of_a_color_image_gives_the_same_pixels(write_file, variant, render_file):
    np.testing.assert_equal(render_file(write_file("x", COLOR_FORMATS[variant])), COLOR)


def test_a_cmyk_jpeg_is_not_a_negative(write_file, render_file):
    content = encode_image(COLOR, "JPEG", "CMYK", quality=100)
    np.testing.assert_allclose(render_file(write_file("x.JPG", content)), COLOR, atol=2)


def test_a_large_12_bit_gray_image_is_resized_like_its_rgb_copy(write_file, identify_files):
    large = np.tile(GRAY, (9, 8))
    gray, rgb = (
        write_file("gray.png", encode_image(scale_to_bits(large, 12), "PNG")),
        write_file("rgb.png", encode_image(large, "PNG", "RGB")),
    )
    np.testing.assert_equal(
        *(Preprocessing(40, 0.8).load_image(file).pixels.numpy() for file in identify_files(gray, rgb))
    )


@pytest.mark.parametrize("format", ["JPEG", "PNG", "TIFF"])
@pytest.mark.parametrize("orientation", range(10))
def test_a_photograph_is_rotated_by_its_exif_orientation(format, orientation):
    exif = Image.Exif()
    exif[274] = orientation
    content = encode_image(COLOR[:30], format, exif=exif)
    expected = ImageOps.exif_transpose(Image.open(io.BytesIO(content)))
    np.testing.assert_equal(raster.decode_content(content).samples, np.asarray(expected))


def test_exif_is_also_found_after_a_pngs_pixels(write_file, render_file):
    exif = Image.Exif()
    exif[274] = 6
    plain = encode_image(scale_to_bits(np.rot90(GRAY), 12), "PNG")
    content = plain[:-12] + make_png_chunk(b"eXIf", exif.tobytes()[6:]) + plain[-12:]
    np.testing.assert_equal(render_file(write_file("x.png", content))[..., 0], GRAY)


def test_only_a_large_jpeg_is_decoded_at_a_reduced_size():
    for repeat_count, expected_side in (40, 200), (20, 800):
        content = encode_image(np.tile(COLOR, (repeat_count, repeat_count, 1)), "JPEG")
        assert raster.decode_content(content, min_size=150).samples.shape == (expected_side, expected_side, 3)


def test_avif_is_read(write_file, render_file):
    content = encode_image(GRAY, "AVIF", quality=100)
    np.testing.assert_allclose(render_file(write_file("x.avif", content))[..., 0], GRAY, atol=2)


DARK = GRAY // 8
STATED_RANGES = {
    "sBIT, unscaled": insert_png_chunk(encode_image(scale_to_bits(DARK, 12), "PNG"), b"sBIT", b"\x0c"),
    "sBIT, shifted": insert_png_chunk(encode_image(scale_to_bits(DARK, 12) << 4, "PNG"), b"sBIT", b"\x0c"),
    "sBIT, scaled": insert_png_chunk(
        encode_image((scale_to_bits(DARK, 14) * (65535 / 16383)).round().astype(np.uint16), "PNG"),
        b"sBIT",
        b"\x0e",
    ),
    "MaxSampleValue": encode_image(scale_to_bits(DARK, 14), "TIFF", tiffinfo={281: 2**14 - 1}),
    "JPEG 2000 precision": imagecodecs.jpeg2k_encode(scale_to_bits(DARK, 12), bitspersample=12),
    "PGM maxval": b"P5 40 40 1023\n" + scale_to_bits(DARK, 10).astype(">u2").tobytes(),
    "PPM maxval": b"P6 40 40 4095\n" + scale_to_bits(np.dstack([DARK] * 3), 12).astype(">u2").tobytes(),
}


@pytest.mark.parametrize("variant", STATED_RANGES)
def test_a_dark_image_stays_dark_in_the_range_that_its_file_states(write_file, render_file, variant):
    np.testing.assert_equal(render_file(write_file("x", STATED_RANGES[variant]))[..., 0], DARK)


def test_an_images_own_maximum_in_max_sample_value_is_not_a_range():
    content = encode_image(scale_to_bits(DARK, 12), "TIFF", tiffinfo={281: 498})
    assert raster.decode_content(content).needs_range


@pytest.mark.parametrize("format", ["TIFF", "GIF", "PNG", "WEBP"])
def test_a_stack_of_frames_is_refused(write_file, format, find_error):
    stack = encode_image(GRAY, format, save_all=True, append_images=[Image.fromarray(255 - GRAY)])
    assert "2 frames" in find_error(write_file("x", stack))


def test_a_preview_is_not_a_second_frame(write_file, render_file):
    preview = Image.fromarray(GRAY[:8, :8])
    preview.encoderinfo = {"tiffinfo": {254: 1}}
    np.testing.assert_equal(
        render_file(write_file("x.tif", encode_image(GRAY, "TIFF", append_images=[preview])))[..., 0], GRAY
    )
    phone = encode_image(COLOR, "MPO", save_all=True, append_images=[Image.fromarray(COLOR[:8, :8])])
    np.testing.assert_equal(
        render_file(write_file("x.jpg", phone)), render_file(write_file("y.jpg", encode_image(COLOR, "JPEG")))
    )


def test_a_volume_is_refused_as_a_volume(write_file, find_error):
    assert find_error(write_file("head.NII.gz", b"\x1f\x8b")).startswith("a volume")


@pytest.mark.parametrize("format", ["JPEG", "PNG", "BMP", "TIFF", "WEBP", "GIF", "JPEG2000"])
@pytest.mark.parametrize("fraction", [0.5, 0.9])
def test_a_truncated_file_gives_no_pixels(write_file, format, fraction, find_error):
    content = encode_image(COLOR, format)
    assert "cut off" in find_error(write_file("x", content[: int(fraction * len(content))]))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("side", [10_001, 100_000])
def test_too_many_pixels_are_refused_from_the_header(write_file, side):
    png = GRAY_FORMATS["PNG"]
    path = write_file(
        "x.png", png[:8] + make_png_chunk(b"IHDR", struct.pack(">II", side, side) + png[24:29]) + png[33:]
    )
    assert "100 million pixels" in compute_image_digests([path])[1][path]


def test_a_huge_file_is_refused_unread(write_file, find_error):
    path = write_file("x.png", GRAY_FORMATS["PNG"])
    os.truncate(path, 10**9 + 1)
    assert "1,000 MB" in find_error(path)


def test_a_directory_is_not_an_image(tmp_path, find_error):
    assert find_error(tmp_path) == "not a file"


def test_ordinary_images_are_identified_without_the_slow_imports(write_file):
    code = (
        "import pathlib, sys; from pcp_train.images.loading import identify_images;"
        "assert identify_images([pathlib.Path(sys.argv[1])])[0]; assert not {'pydicom', 'torch'} & "
        "{*sys.modules}"
    )
    subprocess.run([sys.executable, "-c", code, write_file("x.png", GRAY_FORMATS["PNG"])], check=True)


def test_a_file_that_changed_since_it_was_identified_is_not_decoded(tmp_path):
    Image.fromarray(GRAY).save(tmp_path / "x.png")
    with pytest.raises(UnreadableImageError, match="changed"):
        decode_source((tmp_path / "x.png", "an older digest"))
