from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

from pcp_train.features.architecture import Architecture
from pcp_train.features.backbone import Backbone, load_pretrained_backbone
from pcp_train.features.evidence import compute_evidence_maps
from pcp_train.features.extraction import FeatureExtractor
from pcp_train.images.preprocessing import Preprocessing

CPU = torch.device("cpu")


class PatchMeans(nn.Module):
    def forward(self, images):
        return [nn.functional.avg_pool2d(images, 8)]


def make_local_extractor(**preprocessing):
    """Its features are the mean red, green and blue, so the true location of their evidence is known."""
    architecture = Architecture("patch_means", {}, [0, 0, 0], [1, 1, 1], False)
    backbone = Backbone(
        architecture, PatchMeans(), Preprocessing(64, padding_color=(0, 0, 0), **preprocessing)
    )
    return FeatureExtractor(backbone, CPU, torch.float32)


@pytest.mark.parametrize("architecture", ["test_resnet", "test_vit", "test_convnext"])
@pytest.mark.parametrize(
    ("mode", "crop", "center_pooling"), [("pad", 1, True), ("pad", 0.6, False), ("legacy", 0.8, True)]
)
def test_each_map_sums_to_its_linear_term(save_timm_model, architecture, mode, crop, center_pooling):
    backbone = load_pretrained_backbone(str(save_timm_model(architecture)[1]), 64, center_pooling, crop)
    backbone = replace(backbone, preprocessing=replace(backbone.preprocessing, mode=mode))
    extractor = FeatureExtractor(backbone, CPU, torch.float32)
    rng = np.random.default_rng(0)
    for height, width in (90, 90), (70, 130), (200, 3):
        image = rng.integers(0, 256, (height, width, 3), dtype=np.uint8)
        features = extractor.extract_images([image])[0][0]
        gradients = rng.normal(size=(5, len(features)))
        feature_mean = rng.normal(size=len(features))
        maps = compute_evidence_maps(extractor, image, gradients, feature_mean)
        expected = gradients @ (features - feature_mean)
        for values in maps.grid, maps.upsample(height, width), maps.upsample(5, 2):
            np.testing.assert_allclose(values.sum((1, 2), dtype=float), expected, rtol=1e-4, atol=1e-4)
        np.testing.assert_equal(maps.upsample(height, width, [3]), maps.upsample(height, width)[[3]])


@pytest.mark.parametrize("preprocessing", [{}, {"patch_size": 8}, {"crop": 0.7}, {"mode": "legacy"}])
def test_evidence_peaks_on_its_cause_in_the_upright_image(preprocessing):
    upright = np.zeros((110, 240, 3), np.uint8)
    upright[25:45, 150:170, 0] = 255
    stored = Image.fromarray(np.rot90(upright))
    stored.getexif()[274] = 6
    maps = compute_evidence_maps(make_local_extractor(**preprocessing), stored, np.eye(3), np.zeros(3))
    red = maps.upsample(110, 240)[0]
    row, column = np.unravel_index(red.argmax(), red.shape)
    half_cell = 240 / 8 / 2
    assert max(abs(row - 35), abs(column - 160)) <= half_cell


def test_a_uniform_image_has_uniform_evidence_inside_the_crop_and_none_outside():
    image = np.full((100, 200, 3), 255, np.uint8)
    extractor = make_local_extractor(crop=0.5, patch_size=8)
    maps = compute_evidence_maps(extractor, image, lambda features: features[None], np.zeros(3))
    expected = np.zeros((100, 200))
    expected[25:75, 50:150] = 3 / (50 * 100)
    np.testing.assert_allclose(maps.upsample(100, 200)[0], expected, rtol=1e-5)


def test_gradients_of_another_length_are_rejected():
    with pytest.raises(ValueError, match=r"got \(2, 4\)"):
        compute_evidence_maps(
            make_local_extractor(), np.zeros((8, 8), np.uint8), np.ones((2, 4)), np.zeros(3)
        )
