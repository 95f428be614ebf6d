import numpy as np

from pcp_train.data.synthetic import iter_synthetic_images


def test_the_masks_cover_exactly_the_spots_and_the_halo():
    for sample in iter_synthetic_images(per_class=4):
        pixels = np.asarray(sample.image).astype(int)
        assert np.array_equal(sample.masks["spots"], pixels.max(axis=2) <= 40)
        assert np.array_equal(sample.masks["halo"], (abs(pixels - (70, 150, 80)) <= 15).all(axis=2))
        assert all(sample.masks[name].any() == sample.findings[name] for name in ("spots", "halo"))
