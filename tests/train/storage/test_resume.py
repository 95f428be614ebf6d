import json
from dataclasses import replace

import pytest

from pcp_priors import InputError, read_table
from pcp_priors.concepts import Diagnosis
from pcp_train import Settings
from pcp_train.data.dataset import prepare_dataset
from pcp_train.storage.resume import OutputSpec, compute_job_fingerprint, open_job
from pcp_train.storage.run_directory import RUN_OUTPUT

INCREMENTAL_OUTPUT = OutputSpec(("results.csv",), "fits", is_incremental=True)
FINGERPRINT = compute_job_fingerprint(Settings(), [])


def run_job(directory, spec, force=False, fingerprint=FINGERPRINT, interrupt=False):
    """Return the cached value that the job resumed from."""
    with open_job(directory, spec, Settings(), force) as job:
        job.resume(fingerprint)
        cached = job.read_cached("fit.json", json.loads)
        job.write_cached("fit.json", b"1")
        if not interrupt:
            with job.publish() as staging:
                (staging / spec.file_names[0]).write_text("result")
    return cached


@pytest.mark.parametrize(
    ("spec", "name"),
    [(RUN_OUTPUT, "priors.csv"), (RUN_OUTPUT, "priors.yaml"), (INCREMENTAL_OUTPUT, "results.csv")],
)
def test_user_file_beside_unfinished_work_needs_force(tmp_path, spec, name):
    run_job(tmp_path, spec, interrupt=True)
    for user_file in name, "notes.txt":
        (tmp_path / user_file).write_text("user")
    with pytest.raises(InputError, match=rf'"{name}".*--force'):
        run_job(tmp_path, spec)
    assert (tmp_path / name).read_text() == "user"
    assert run_job(tmp_path, spec, force=True) == 1
    assert (tmp_path / "notes.txt").read_text() == "user"


def test_user_file_added_while_the_job_runs_is_kept(tmp_path):
    with open_job(tmp_path, RUN_OUTPUT, Settings(), force=False) as job:
        (tmp_path / "priors.yaml").write_text("user")
        with pytest.raises(InputError, match=r"priors\.yaml"), job.publish() as staging:
            (staging / "config.json").write_text("{}")
    assert [path.name for path in tmp_path.iterdir()] == ["priors.yaml"]


def test_incremental_job_replaces_its_own_result_unless_it_was_edited(tmp_path):
    assert [run_job(tmp_path, INCREMENTAL_OUTPUT) for _ in range(2)] == [None, 1]
    (tmp_path / "results.csv").write_text("edited")
    with pytest.raises(InputError, match=r"results\.csv"):
        run_job(tmp_path, INCREMENTAL_OUTPUT)


def test_another_kind_of_job_is_refused_even_with_force(tmp_path):
    run_job(tmp_path, INCREMENTAL_OUTPUT)
    with pytest.raises(InputError, match="holds other files"):
        run_job(tmp_path, RUN_OUTPUT, force=True)


def test_damaged_fit_is_recomputed_and_damaged_fingerprint_is_refused(tmp_path):
    run_job(tmp_path, INCREMENTAL_OUTPUT)
    (tmp_path / "fits/fit.json").write_text("{")
    assert run_job(tmp_path, INCREMENTAL_OUTPUT) is None
    (tmp_path / "fits/job.json").write_text("{")
    with pytest.raises(InputError, match="missing, damaged"):
        run_job(tmp_path, INCREMENTAL_OUTPUT)


@pytest.mark.parametrize("spec", [RUN_OUTPUT, INCREMENTAL_OUTPUT])
def test_format1_work_is_never_resumed(tmp_path, spec):
    work_directory = tmp_path / spec.work_directory_name
    work_directory.mkdir()
    (work_directory / "begun.json").write_text('{"settings": {}, "inputs": {}}')
    (work_directory / "fit.json").write_text("2")
    with pytest.raises(InputError, match=r"(?s)release 0\.1\.0.*--force"):
        run_job(tmp_path, spec)
    assert (work_directory / "fit.json").exists()
    assert run_job(tmp_path, spec, force=True) is None
    assert not (work_directory / "begun.json").exists()


def test_fingerprint_covers_parents_and_patients_but_not_row_order(synthetic_dataset, synthetic_manifest):
    manifest = synthetic_manifest.assign(
        image=[synthetic_dataset / name for name in synthetic_manifest["image"]], split="train"
    )
    table = read_table(synthetic_dataset / "priors.csv")

    def compute_inputs(manifest, table):
        _, dataset = prepare_dataset(manifest, table, Settings(), (), None, False)
        return set(compute_job_fingerprint(Settings(), [dataset])["inputs"].items())

    manifest.loc[90:, "split"] = "test"
    baseline = compute_inputs(manifest, table)
    assert compute_inputs(manifest[::-1], table) == baseline
    with_patients = manifest.assign(patient=[f"p{index // 2}" for index in range(len(manifest))])
    assert dict(compute_inputs(with_patients, table) - baseline).keys() == {"patients"}
    diagnoses = tuple(Diagnosis(name, parent="ab"[index % 2]) for index, name in enumerate(table.classes))
    assert "table" in dict(compute_inputs(manifest, replace(table, diagnoses=diagnoses)) - baseline)
