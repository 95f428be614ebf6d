import json

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw

from pcp_train.images import preprocessing as preprocessing_module
from pcp_train.images.base import UnreadableImageError
from pcp_train.images.preprocessing import Preprocessing, estimate_intensity_range

COLOR = np.random.default_rng(0).integers(0, 256, (50, 80, 3), dtype=np.uint8)
GRAY = COLOR[..., 0].copy()
GRAY_12 = (GRAY * (4095 / 255)).round().astype(np.uint16)


@pytest.fixture
def save_images(tmp_path, identify_files):
    def save_arrays(*arrays):
        paths = [tmp_path / f"{index}.tif" for index in range(len(arrays))]
        for array, path in zip(arrays, paths, strict=True):
            Image.fromarray(array).save(path)
        return identify_files(*paths)

    return save_arrays


@pytest.mark.parametrize(("mode", "expected_ratio"), [("pad", 1), ("legacy", 2)])
def test_a_circle_stays_round_except_in_legacy_mode(mode, expected_ratio):
    image = Image.new("L", (200, 100))
    ImageDraw.Draw(image).ellipse((60, 10, 139, 89), fill=255)
    is_circle = Preprocessing(100, mode=mode).load_image(image).pixels[..., 0] > 200
    assert is_circle.any(1).sum() / is_circle.any(0).sum() == pytest.approx(expected_ratio, abs=0.06)


@given(st.integers(1, 300), st.integers(1, 300), st.sampled_from([1, 14]), st.sampled_from([0.05, 0.5, 1]))
def test_the_content_box_locates_the_image_in_its_padding(height, width, patch_size, crop):
    preprocessing = Preprocessing(56, crop, patch_size=patch_size)
    pixels, box, _ = preprocessing.load_image(np.full((height, width), 255, np.uint8))
    top, left, bottom, right = (round(56 * edge) for edge in box)
    expected = np.full((56, 56, 3), preprocessing.padding_color)
    expected[top:bottom, left:right] = 255
    np.testing.assert_equal(pixels.numpy(), expected)
    assert max(bottom - top, right - left) == 56
    assert top % patch_size == left % patch_size == 0
    torch.testing.assert_close(preprocessing.find_content_boxes(pixels[None]), torch.tensor([box]))


def test_the_crop_is_central_and_without_one_the_whole_frame_is_kept():
    wide = np.zeros((40, 400), np.uint8)
    wide[:, :40] = 255
    wide[10:30, 100:300] = 100
    assert Preprocessing(40).load_image(wide).pixels[20, 0, 0] == 255
    cropped = Preprocessing(40, 0.5, padding_color=(100, 100, 100)).load_image(wide)
    assert (cropped.pixels == 100).all()
    assert cropped.crop_box == (0.25, 0.25, 0.75, 0.75)


def test_rendering_is_uncropped_rgb_at_full_resolution_or_a_limit():
    preprocessing = Preprocessing(32, crop=0.5)
    np.testing.assert_equal(np.asarray(preprocessing.render_image(GRAY)), np.dstack([GRAY] * 3))
    assert preprocessing.render_image(COLOR, max_size=40).size == (40, 25)


@pytest.mark.parametrize(
    ("mode", "suffix"),
    [
        ("RGB", "png"),
        ("RGB", "jpg"),
        ("RGB", "tif"),
        ("L", "png"),
        ("LA", "png"),
        ("RGBA", "png"),
        ("P", "png"),
        ("1", "png"),
        ("CMYK", "tif"),
    ],
)
def test_an_image_in_memory_is_preprocessed_like_its_file(tmp_path, identify_files, mode, suffix):
    exif = Image.Exif()
    exif[274] = 6
    path = tmp_path / f"x.{suffix}"
    Image.fromarray(np.tile(COLOR, (4, 4, 1))).convert(mode).save(path, exif=exif)
    (file,) = identify_files(path)
    preprocessing = Preprocessing(32, crop=0.9)
    expected = preprocessing.load_image(file)
    for source in Image.open(path), np.asarray(preprocessing.render_image(file)):
        actual = preprocessing.load_image(source)
        assert torch.equal(actual.pixels, expected.pixels)
        assert actual.content_box == expected.content_box


def test_a_record_restores_the_preprocessing():
    preprocessing = Preprocessing(56, 0.5, "pad", 14, (1, 2, 3), (-1000.0, 1500.0))
    assert Preprocessing.from_record(json.loads(json.dumps(preprocessing.to_record()))) == preprocessing


@pytest.mark.parametrize("change", [{"size": 0}, {"crop": 2}, {"mode": "other"}, {"intensity_range": [5, 5]}])
def test_an_invalid_record_is_rejected(change):
    with pytest.raises(ValueError, match="invalid"):
        Preprocessing.from_record({"size": 32} | change)


def test_a_darker_image_stays_darker_in_its_data_set(save_images):
    files = save_images(GRAY_12, GRAY_12 // 20)
    preprocessing = Preprocessing(32, intensity_range=estimate_intensity_range(files))
    np.testing.assert_equal(preprocessing.decode_pixels(files[0], None)[..., 0], GRAY)
    np.testing.assert_allclose(preprocessing.decode_pixels(files[1], None)[..., 0], GRAY / 20, atol=0.6)


@pytest.mark.parametrize(
    ("region", "value"),
    [(np.s_[0, 0], 4096), (np.s_[0, 0], 65535), (np.s_[:, 0], 4096), (np.s_[:10], 65535)],
    ids=["a hot pixel", "a saturated pixel", "a hot column", "burned-in text"],
)
def test_outlying_pixels_move_no_range(save_images, region, value):
    samples = GRAY_12.copy()
    samples[region] = value
    files = save_images(samples)
    assert estimate_intensity_range(files) == (0, 4095)
    np.testing.assert_equal(Preprocessing(32).decode_pixels(files[0], None)[10:, 1:, 0], GRAY[10:, 1:])


def test_undeclared_padding_and_an_outlying_image_move_no_range(save_images):
    slices = [np.roll(GRAY.astype(np.int32) * 8 - 1000, shift) for shift in range(20)]
    slices[0][:20] = -3024
    assert estimate_intensity_range(save_images(*slices[:1])) == (-1000, 1040)
    assert estimate_intensity_range(save_images(*slices, slices[1] * 20)) == (-1000, 1040)


def test_data_with_an_offset_keeps_its_contrast(save_images):
    assert estimate_intensity_range(save_images(GRAY_12 + 31744)) == (31744, 31744 + 4095)


@pytest.mark.parametrize("bits", [10, 12, 14, 16])
@pytest.mark.parametrize("divisor", [1, 5, 12])
def test_a_run_on_8_bit_images_reads_a_copy_with_more_bits_alike(bits, divisor):
    original = GRAY // divisor
    for copy in (original * ((2**bits - 1) / 255)).round(), original.astype(np.uint16) << bits - 8:
        pixels = Preprocessing(32).decode_pixels(Image.fromarray(copy.astype(np.uint16)), None)
        np.testing.assert_allclose(pixels[..., 0].astype(int), original, atol=1)


def test_legacy_mode_infers_the_bit_depth_from_the_extreme_value():
    samples = GRAY_12.copy()
    samples[0, 0] = 4096
    assert Preprocessing(32, mode="legacy").decode_pixels(Image.fromarray(samples), None).max() == 16


def test_8_bit_images_are_not_decoded_to_estimate_a_range(save_images, monkeypatch):
    monkeypatch.setattr(preprocessing_module, "decode_source", lambda *_: pytest.fail("it decoded an image"))
    assert estimate_intensity_range(save_images(COLOR, GRAY)) is None


def make_native_image(white, dtype=np.uint16, black=0):
    return np.random.default_rng(0).uniform(black, white, (40, 40)).astype(dtype)


@pytest.mark.parametrize(("white", "bits"), [(200, 8), (1500, 12), (4000, 12), (20000, 16)])
def test_a_run_without_a_range_reads_an_evident_bit_depth_despite_a_hot_pixel(white, bits):
    samples = make_native_image(white)
    samples[0, 0] = 65535
    pixels = Preprocessing(32).decode_pixels(Image.fromarray(samples), None)
    np.testing.assert_allclose(pixels[1:, :, 0], samples[1:] / (2**bits - 1) * 255, atol=0.51)


@pytest.mark.parametrize(
    "samples",
    [
        make_native_image(900),
        make_native_image(9000),
        make_native_image(1500, np.int32, -1000),
        make_native_image(3, np.float32, -2),
    ],
    ids=["10 or 12 bits", "14 or 16 bits", "signed", "z-scores"],
)
def test_a_run_without_a_range_rejects_an_ambiguous_bit_depth(samples):
    with pytest.raises(UnreadableImageError, match="states no bit depth"):
        Preprocessing(32).decode_pixels(Image.fromarray(samples), None)
