import copy
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from torchvision import transforms

from pcp_train.features import extraction
from pcp_train.features.backbone import load_pretrained_backbone
from pcp_train.features.cpu_inference import optimize_for_inference
from pcp_train.features.extraction import FeatureExtractor
from pcp_train.features.pipeline import extract_features, extract_training_features
from pcp_train.images.loading import compute_image_digests
from pcp_train.progress import ignore_progress
from pcp_train.settings import Precision
from pcp_train.training.device import choose_device, choose_dtype
from pcp_train.training.distributed import DistributedContext

CPU = torch.device("cpu")


@pytest.fixture
def extractor(tiny_backbone, tmp_path, monkeypatch):
    monkeypatch.setenv("PCP_CACHE_DIR", str(tmp_path / "cache"))
    return FeatureExtractor(load_pretrained_backbone(tiny_backbone, 48), CPU, torch.float32)


@pytest.fixture
def images(dataset_copy):
    return sorted((dataset_copy / "images").iterdir())[:9]


def extract_paths(extractor, paths):
    """The features, and how many of them had to be computed."""
    steps = []
    features, errors = extractor.extract_files(
        list(compute_image_digests(paths)[0].items()), lambda *step: steps.append(step)
    )
    assert not errors
    return features, len(steps)


def test_a_renamed_file_hits_the_cache_and_an_edited_one_misses(extractor, images):
    first, computed = extract_paths(extractor, images)
    assert computed == 9
    images[0] = images[0].rename(images[0].with_name("renamed.png"))
    Image.open(images[1]).rotate(90).save(images[1])
    second, computed = extract_paths(extractor, images)
    assert computed == 1
    assert (first != second).any(axis=1).tolist() == [False, True] + [False] * 7


def test_everything_that_determines_features_is_in_the_cache_key(extractor, images):
    extract_paths(extractor, images)
    backbone = extractor.backbone
    retrained = copy.deepcopy(backbone)
    next(retrained.network.parameters()).data[0] += 1
    changes = {"crop": 0.5}, {"size": 32}, {"mode": "legacy"}, {"intensity_range": (0, 9)}
    for changed in (
        retrained,
        replace(backbone, architecture=replace(backbone.architecture, mean=[0, 0, 0])),
        *(replace(backbone, preprocessing=replace(backbone.preprocessing, **change)) for change in changes),
    ):
        assert extract_paths(FeatureExtractor(changed, CPU, torch.float32), images)[1] == 9
    assert extract_paths(FeatureExtractor(backbone, CPU, torch.bfloat16), images)[1] == 9
    assert extract_paths(FeatureExtractor(backbone, CPU, torch.float32), images)[1] == 0


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_features_do_not_depend_on_the_batch(extractor, images, dtype, tmp_path, monkeypatch):
    extractor = FeatureExtractor(extractor.backbone, CPU, dtype)
    together, _ = extract_paths(extractor, images)
    monkeypatch.setenv("PCP_CACHE_DIR", str(tmp_path / "another"))
    np.testing.assert_equal(
        np.concatenate([extract_paths(extractor, [image])[0] for image in images]), together
    )


def test_an_interrupted_run_keeps_what_it_embedded(extractor, images):
    def raise_interrupt(task, done, total):
        if done == 5:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        extractor.extract_files(list(compute_image_digests(images)[0].items()), raise_interrupt)
    assert extract_paths(extractor, images)[1] == 4


def test_a_damaged_cache_costs_only_time(extractor, images, tmp_path, caplog):
    first, _ = extract_paths(extractor, images)
    (file,) = (tmp_path / "cache/features").iterdir()
    file.write_text("not a database")
    np.testing.assert_equal(extract_paths(extractor, images)[0], first)
    assert str(file) in caplog.text


ACCELERATOR = pytest.mark.skipif(not torch.accelerator.is_available(), reason="needs a GPU")


@pytest.mark.parametrize(
    ("device", "precision", "error"),
    [("cpu", "fp32", 0.005), ("cpu", "bf16", 0.03), pytest.param("auto", "auto", 0.03, marks=ACCELERATOR)],
)
def test_features_are_the_stage_means_that_plain_timm_gives(images, device, precision, error):
    device = choose_device(device)
    dtype = choose_dtype(Precision(precision), device)
    actual, _ = extract_paths(
        FeatureExtractor(load_pretrained_backbone("resnet18", 64), device, dtype), images
    )

    network = timm.create_model("resnet18", pretrained=True, features_only=True).eval()
    prepare = transforms.Compose(
        [
            transforms.Resize((64, 64), transforms.InterpolationMode.BICUBIC),
            transforms.ToTensor(),
            transforms.Normalize(network.pretrained_cfg["mean"], network.pretrained_cfg["std"]),
        ]
    )
    with torch.inference_mode():
        stages = network(torch.stack([prepare(Image.open(image)) for image in images]))[1:]
    plain = torch.cat([stage.mean((2, 3)) for stage in stages], 1).numpy()
    assert np.linalg.norm(actual - plain) < error * np.linalg.norm(plain)


@pytest.mark.parametrize(("flags", "dtype"), [({"avx512_bf16": True}, torch.bfloat16), ({}, torch.float32)])
def test_bf16_is_chosen_only_where_the_processor_has_it(monkeypatch, flags, dtype):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: flags)
    assert choose_dtype(Precision.AUTO, CPU) is dtype


def test_images_in_memory_give_the_features_of_their_files_without_the_cache(extractor, images, tmp_path):
    Image.open(images[0]).crop((0, 0, 90, 50)).save(images[0])
    sources = [
        Image.open(images[0]),
        np.zeros((4, 4)),
        *(np.asarray(Image.open(path)) for path in images[1:]),
    ]
    features, errors = extractor.extract_images(sources)
    assert not (tmp_path / "cache/features").exists()
    assert [*errors] == [1]
    assert "float64" in errors[1]
    np.testing.assert_allclose(features, extract_paths(extractor, images)[0], rtol=1e-4, atol=1e-5)


def test_threads_share_one_optimized_network_and_one_image_is_a_batch_of_one(extractor, monkeypatch):
    batch_sizes = []
    optimized_networks = []

    def optimize_network(*arguments):
        network = optimize_for_inference(*arguments)
        network.register_forward_pre_hook(lambda _, inputs: batch_sizes.append(len(inputs[0])))
        optimized_networks.append(network)
        return network

    monkeypatch.setattr(extraction, "optimize_for_inference", optimize_network)
    arrays = list(np.random.default_rng(0).integers(0, 256, (8, 30, 50, 3), dtype=np.uint8))
    with ThreadPoolExecutor(4) as pool:
        features = np.concatenate([*pool.map(lambda array: extractor.extract_images([array])[0], arrays)])
    assert (len(optimized_networks), batch_sizes) == (1, [1] * 8)
    np.testing.assert_allclose(features, extractor.extract_images(arrays)[0], rtol=1e-4, atol=1e-5)


def test_the_intensity_range_comes_from_the_training_images_alone(default_settings, tmp_path):
    for bits in 10, 14:
        Image.fromarray(np.linspace(0, 2**bits - 1, 1600).reshape(40, 40).astype(np.uint16)).save(
            tmp_path / f"{bits}.png"
        )
    files = list(compute_image_digests(sorted(tmp_path.glob("*.png")))[0].items())
    extracted = extract_training_features(
        files,
        default_settings,
        DistributedContext(default_settings),
        ignore_progress,
        training_indices=np.array([0]),
    )
    assert extracted.backbone.preprocessing.intensity_range == (0, 1023)

    paths = [path for path, _ in files]
    features = extract_features(paths[1:], default_settings, training_images=paths[:1])
    np.testing.assert_equal(features, extracted.features[1:])
