import numpy as np
import pandas as pd
import pytest
import torch

import pcp_train
from pcp_train.storage.run_directory import read_run

PARENTS = {"alpha": "alpha", "beta": "warm", "gamma": "warm", "delta": "warm", "epsilon": "epsilon"}
CONCEPT_FILE = """
classes:
  - {name: alpha}
  - {name: beta, parent: warm}
  - {name: gamma, parent: warm}
  - {name: delta, parent: warm}
  - {name: epsilon}
groups:
  - {name: colour, concepts: [{name: blue}, {name: red}]}
  - {name: outline, concepts: [{name: angular}, {name: round}]}
  - {kind: independent, concepts: [{name: spots}, {name: halo}]}
"""


def test_concepts_come_from_subtypes_and_predictions_are_of_their_parents(
    dataset_copy, default_settings, default_run, synthetic_manifest, tmp_path
):
    (dataset_copy / "priors.yaml").write_text(CONCEPT_FILE)
    run = pcp_train.run(
        dataset_copy / "manifest.csv", dataset_copy / "priors.csv", tmp_path / "run", default_settings
    )
    assert set(run.predictions["label"]) == set(run.metrics["classes"]["by_class"]) == set(PARENTS.values())
    assert run.metrics["classes"]["by_class"]["warm"]["images"] == 12
    features = np.ones((1, len(read_run(run.folder).model.concept_predictor.feature_mean)), np.float32)
    assert torch.equal(
        *(read_run(each.folder).model.predict_concepts(features) for each in (run, default_run))
    )

    coarse = synthetic_manifest.assign(
        label=synthetic_manifest["label"].map(PARENTS),
        image=[dataset_copy / name for name in synthetic_manifest["image"]],
    )
    scored = pcp_train.evaluate(run.folder, coarse[pd.read_csv(run.folder / "split.csv")["split"] == "test"])
    assert scored["runs"][0]["classes"]["macro_f1"] == pytest.approx(run.metrics["classes"]["macro_f1"])
