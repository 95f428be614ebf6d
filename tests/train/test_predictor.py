from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from pandas.testing import assert_frame_equal
from PIL import Image

import pcp_train
from pcp_priors import InputError


@pytest.fixture(scope="module")
def predictor(default_run):
    return pcp_train.load_predictor(default_run.folder)


@pytest.fixture
def paths(synthetic_dataset):
    return sorted((synthetic_dataset / "images").iterdir())[:6]


def test_paths_images_and_arrays_give_the_rows_of_predict(predictor, default_run, paths):
    expected = pcp_train.predict(default_run.folder, paths).rows
    assert_frame_equal(predictor.predict(paths), expected, atol=1e-4)
    arrays = np.stack([np.asarray(Image.open(path)) for path in paths])
    for images in arrays, list(arrays), map(Image.fromarray, arrays):
        assert_frame_equal(predictor.predict(images).iloc[:, 1:], expected.iloc[:, 1:], atol=1e-4)
    assert_frame_equal(predictor.predict(arrays[0]).iloc[:, 1:], expected.iloc[:1, 1:], atol=1e-4)


def test_threads_agree_and_nothing_is_written(default_run, paths, tmp_path, monkeypatch):
    monkeypatch.setenv("PCP_CACHE_DIR", str(tmp_path / "cache"))
    predictor = pcp_train.load_predictor(default_run.folder)
    with ThreadPoolExecutor(4) as pool:
        explanations = [*pool.map(predictor.explain, paths * 2)]
    assert [each.score for each in explanations] == pytest.approx(
        [predictor.explain(path).score for path in paths] * 2
    )
    predictor.predict(paths)
    predictor.compute_concept_maps(paths[0])
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize(
    "images", [[], "missing.png", np.zeros((8, 8, 3)), [np.zeros((3, 8, 8), np.uint8)], [7]]
)
def test_invalid_images_raise_input_error(predictor, images):
    with pytest.raises(InputError):
        predictor.predict(images)


def test_a_map_has_the_images_size_and_sums_to_its_logit_term(predictor, paths):
    image = Image.open(paths[0]).resize((120, 70))
    maps = predictor.compute_concept_maps(image)
    method = predictor.model.concept_predictor
    terms = method.directions(
        method.standardize(torch.from_numpy(predictor.extract_features([image])).double())
    )[0]
    assert maps["spots"].shape == (70, 120)
    assert [maps[id].sum() for id in predictor.model.sorted_table.ids] == pytest.approx(
        terms.tolist(), abs=1e-3
    )


def test_the_papers_maps_sum_to_about_its_logits(trained_run, paths):
    predictor = pcp_train.load_predictor(trained_run.folder)
    maps = predictor.compute_concept_maps(paths[0])
    logits = predictor.model.predict_concepts(predictor.extract_features(paths[:1]))[0].logit()
    sums = [maps[id].sum() for id in predictor.model.sorted_table.ids]
    assert sums == pytest.approx(logits.tolist(), abs=0.05 * float(logits.abs().max()))
