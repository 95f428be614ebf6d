import pytest
import torch
from torch.nn import functional

from pcp_train.training.augmentation import apply_affine, sample_affine_matrices

IMAGE_COUNT = 40
FULL_BOXES = torch.tensor([[0.0, 0, 1, 1]]).repeat(IMAGE_COUNT, 1)


def sample_matrices(any_way_up):
    return sample_affine_matrices(IMAGE_COUNT, any_way_up, torch.Generator().manual_seed(0))


@pytest.mark.parametrize(("any_way_up", "expected_sides"), [(False, {True}), (True, {True, False})])
def test_left_and_right_are_kept_unless_any_way_up(any_way_up, expected_sides):
    images = torch.zeros(IMAGE_COUNT, 3, 32, 32)
    images[..., 12:20, 4:10] = 1
    warped, _ = apply_affine(images, FULL_BOXES, sample_matrices(any_way_up))
    assert {bool(image[..., :16].sum() > image[..., 16:].sum()) for image in warped} == expected_sides
    assert not torch.equal(warped[0], warped[1])


def test_unpadded_images_match_torchs_reflection_padding():
    images = torch.rand(IMAGE_COUNT, 3, 32, 32, generator=torch.Generator().manual_seed(0))
    grid = functional.affine_grid(sample_matrices(True), [*images.shape], align_corners=False)
    expected = functional.grid_sample(images, grid, "bilinear", "reflection", align_corners=False)
    warped, _ = apply_affine(images, FULL_BOXES, sample_matrices(True))
    torch.testing.assert_close(warped, expected, atol=1e-4, rtol=0)


def test_content_boxes_hold_no_padding_after_any_rotation():
    images = torch.zeros(IMAGE_COUNT, 3, 32, 32)
    images[..., 4:20, :] = 1
    boxes = torch.tensor([[4 / 32, 0, 20 / 32, 1]]).repeat(IMAGE_COUNT, 1)
    warped, boxes = apply_affine(images, boxes, sample_matrices(True))
    assert len(boxes.unique(dim=0)) == 2
    for image, (top, left, bottom, right) in zip(warped, (32 * boxes).int().tolist(), strict=True):
        expected = torch.zeros(3, 32, 32)
        expected[:, top:bottom, left:right] = 1
        torch.testing.assert_close(image, expected, atol=1e-4, rtol=0)
