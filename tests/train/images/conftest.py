import numpy as np
import pytest

from pcp_train.images.loading import compute_image_digests, find_corrupt_images
from pcp_train.images.preprocessing import Preprocessing, estimate_intensity_range


@pytest.fixture
def identify_files():
    return lambda *paths: list(compute_image_digests(paths)[0].items())


@pytest.fixture
def render_file(identify_files):
    """Return a function that renders a file as RGB, taking it as a data set of its own."""

    def render_path(path):
        files = identify_files(path)
        return np.asarray(
            Preprocessing(40, intensity_range=estimate_intensity_range(files)).render_image(files[0])
        )

    return render_path


@pytest.fixture
def find_error():
    """Return a function that gives a file's error message, or None if it can be decoded."""

    def find_path_error(path):
        digests, errors = compute_image_digests([path])
        return (errors | find_corrupt_images(digests)).get(path)

    return find_path_error
