import numpy as np
import pytest
from PIL import Image, ImageDraw

from pcp_train.data import copies
from pcp_train.data.synthetic import iter_synthetic_images
from pcp_train.images.loading import compute_image_digests


def make_texture(seed, size=(203, 157)):
    rng = np.random.default_rng(seed)
    layers = [Image.fromarray(rng.integers(0, 256, (n, n, 3), np.uint8)).resize(size) for n in (6, 40)]
    return Image.blend(*layers, 0.3)


def count_groups(directory):
    digests = compute_image_digests(sorted(directory.iterdir()))[0]
    return len(set(copies.find_resaved_copies({digest: path for path, digest in digests.items()}).values()))


@pytest.mark.parametrize(
    ("suffix", "size", "quality"),
    [
        ("bmp", None, 0),
        ("jpg", None, 30),
        ("webp", None, 70),
        ("jpg", (100, 78), 75),
        ("jpg", (901, 901), 90),
    ],
)
def test_a_resaved_image_is_grouped_with_its_original_only(tmp_path, suffix, size, quality):
    for seed in range(5):
        image = make_texture(seed)
        image.save(tmp_path / f"{seed}.png")
        image.resize(size or image.size).save(tmp_path / f"{seed}-copy.{suffix}", quality=quality)
    assert count_groups(tmp_path) == 5


def test_exif_orientation_is_applied_before_comparing(tmp_path):
    make_texture(0).save(tmp_path / "upright.png")
    exif = Image.Exif()
    exif[0x0112] = 6
    make_texture(0).rotate(90, expand=True).save(tmp_path / "rotated.jpg", exif=exif)
    assert count_groups(tmp_path) == 1


def test_distinct_synthetic_images_are_not_merged(tmp_path):
    for index, sample in enumerate(iter_synthetic_images(per_class=60)):
        sample.image.save(tmp_path / f"{index}.png", compress_level=1)
    assert count_groups(tmp_path) == 300


def test_one_scene_with_independent_noise_is_not_a_copy(tmp_path):
    scene = Image.new("L", (224, 224), 60)
    ImageDraw.Draw(scene).circle((112, 112), 60, 180)
    for seed in range(6):
        pixels = np.asarray(scene) + np.random.default_rng(seed).normal(0, 4, scene.size)
        Image.fromarray(pixels.astype(np.uint8)).save(tmp_path / f"{seed}.png")
    assert count_groups(tmp_path) == 6


def test_nearly_blank_images_are_not_merged(tmp_path):
    for index in range(8):
        Image.new("L", (128, 128), 100 + index).save(tmp_path / f"blank{index}.png")
        image = Image.new("L", (128, 128))
        ImageDraw.Draw(image).circle((20 + 4 * index, 64), 2, 255)
        image.save(tmp_path / f"dot{index}.png")
    assert count_groups(tmp_path) == 16


def test_signatures_are_cached(tmp_path, monkeypatch):
    for seed in (100, 101):
        make_texture(seed).save(tmp_path / f"{seed}.png")
    count_groups(tmp_path)
    monkeypatch.setattr(copies, "compute_signature", lambda file: pytest.fail(f"decoded {file}"))
    assert count_groups(tmp_path) == 2


def test_copies_stay_in_one_split_and_are_not_scored_across_a_given_split(tmp_path, split_data):
    lines = []
    for seed in range(20):
        make_texture(seed).save(tmp_path / f"{seed}.png")
        make_texture(seed).save(tmp_path / f"{seed}.jpg")
        lines += [
            f"{seed}.png,{'ab'[seed % 2]},{'train' if seed else 'test'}",
            f"{seed}.jpg,{'ab'[seed % 2]},test",
        ]
    (tmp_path / "sheet.csv").write_text("\n".join(["image,label,split", *lines]))
    dataset = split_data(tmp_path / "sheet.csv", split_column="none")
    splits = dataset.manifest.rows["split"].tolist()
    assert splits[::2] == splits[1::2]
    assert "20 re-saved images" in dataset.grouping
    assert split_data(tmp_path / "sheet.csv").scored_indices.tolist() == [0, 1]


@pytest.mark.parametrize("method", list(Image.Transpose))
def test_a_mirrored_or_rotated_copy_is_grouped_with_its_original_only(tmp_path, method):
    for seed in range(3):
        make_texture(seed).save(tmp_path / f"{seed}.png")
        make_texture(seed).transpose(method).save(tmp_path / f"{seed}-copy.jpg")
    assert count_groups(tmp_path) == 3
