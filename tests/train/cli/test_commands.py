import os
import resource
import shutil
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

COMMAND = [sys.executable, "-c", "from pcp_train.cli import main; main()"]


@pytest.fixture
def arguments(dataset_copy, tiny_backbone):
    return [
        *(
            "run",
            "--data",
            dataset_copy / "manifest.csv",
            "--priors",
            dataset_copy / "priors.csv",
            "--out",
            dataset_copy / "run",
        ),
        *("--backbone", tiny_backbone, "--image-size", "32"),
    ]


@pytest.fixture
def run_rejected(train_command, arguments, dataset_copy):
    """The message of a run that must be rejected, having printed no result and written nothing."""

    def run_rejected(*more):
        before = set(dataset_copy.rglob("*"))
        result = train_command(*arguments, *more)
        assert (result.exit_code, result.stdout, set(dataset_copy.rglob("*"))) == (1, "", before)
        return result.stderr

    return run_rejected


def test_the_summary_puts_the_lookup_beside_each_concept_score(train_command, arguments):
    result = train_command(*arguments)
    assert result.exit_code == 0
    assert result.stdout.count("; class lookup: 0.") == 3
    assert "Method: contrast" in result.stdout


def test_without_annotations_the_concepts_are_unverified(
    train_command, arguments, synthetic_manifest, dataset_copy
):
    synthetic_manifest[["image", "label"]].to_csv(dataset_copy / "manifest.csv", index=False)
    assert "concepts unverified" in train_command(*arguments).stdout


def test_without_test_rows_it_trains_and_reports_that_there_are_no_scores(
    train_command, arguments, synthetic_manifest, dataset_copy
):
    synthetic_manifest.assign(split="train").to_csv(dataset_copy / "manifest.csv", index=False)
    assert "no test images to score" in train_command(*arguments).stdout
    assert (
        train_command(
            "predict", dataset_copy / "run", dataset_copy / "images", "-o", dataset_copy / "p.csv"
        ).exit_code
        == 0
    )


def test_all_missing_and_unreadable_images_are_listed_at_once_or_skipped(
    run_rejected, dataset_copy, train_command, arguments
):
    (dataset_copy / "images/0003.png").unlink()
    (dataset_copy / "images/0004.png").write_text("<html>")
    (dataset_copy / "images/0005.png").write_bytes((dataset_copy / "images/0005.png").read_bytes()[:200])
    message = run_rejected()
    assert "0003.png: no such file" in message
    assert "0004.png: not an image" in message
    assert "0005.png: damaged or cut off" in message
    result = train_command(*arguments, "--skip-unreadable")
    assert (result.exit_code, "3 images cannot be read" in result.stderr) == (0, True)
    assert len((dataset_copy / "run/split.csv").read_text().splitlines()) == 1 + 97


def test_a_cut_off_image_is_never_dropped(run_rejected, dataset_copy):
    image = dataset_copy / "images/0003.png"
    image.write_bytes(image.read_bytes()[:200])
    assert "0003.png: damaged or cut off" in run_rejected()


def test_a_class_mismatch_lists_both_sides_and_the_nearest_spelling(
    run_rejected, synthetic_manifest, dataset_copy
):
    synthetic_manifest.replace("gamma", "gama").to_csv(dataset_copy / "manifest.csv", index=False)
    message = run_rejected()
    assert '"gama" is not in the table (nearest spelling: "gamma")' in message
    assert 'Classes in the data: "alpha", "beta", "delta", "epsilon", "gama"' in message
    assert 'Classes in the table: "alpha", "beta", "delta", "epsilon", "gamma"' in message


def test_the_supervised_baseline_needs_annotations(run_rejected, synthetic_manifest, dataset_copy):
    synthetic_manifest.drop(columns="halo").to_csv(dataset_copy / "manifest.csv", index=False)
    assert 'has any for "halo"' in run_rejected("--method", "supervised")


def test_too_few_classes_are_rejected(run_rejected, synthetic_manifest, dataset_copy):
    synthetic_manifest[synthetic_manifest["label"] == "beta"].to_csv(
        dataset_copy / "manifest.csv", index=False
    )
    assert 'one class only, "beta"' in run_rejected()
    synthetic_manifest["split"] = synthetic_manifest["label"].map(
        lambda label: "test" if label == "beta" else "train"
    )
    synthetic_manifest.to_csv(dataset_copy / "manifest.csv", index=False)
    assert 'no training images of "beta"' in run_rejected()


def test_run_rejects_what_validate_rejects_with_the_same_message(run_rejected, priors_command, write_file):
    table = write_file("bad.csv", "concept,alpha,beta\nspots,2,\n")
    assert run_rejected("--priors", table) == priors_command("validate", table).stdout


@pytest.mark.parametrize(
    ("option", "value", "cause"),
    [
        ("--backbone", "resnet43", 'Unknown backbone "resnet43" (nearest spelling: "resnet'),
        ("--preset", "wbc", '"wbcatt"'),
        ("--kl-weight", "0", "has no effect"),
        ("--positive", "beta", "Give both"),
        ("--device", "tpu", "auto, cpu"),
        ("--epochs", "0", "1 or more"),
        ("--crop", "nan", "from 0.05 to 1"),
        ("--data", "nowhere", "no such file or directory"),
    ],
)
def test_a_bad_option_names_the_choices(run_rejected, option, value, cause):
    assert cause in run_rejected(option, value)


def test_a_backbone_directory_without_weights_never_gives_random_ones(run_rejected, tiny_backbone, tmp_path):
    directory = shutil.copytree(tiny_backbone, tmp_path / "b", ignore=shutil.ignore_patterns("*.safetensors"))
    assert "could not be loaded" in run_rejected("--backbone", directory)


def test_weights_that_cannot_be_downloaded_say_how_to_go_offline(arguments, tmp_path):
    class ForbiddingHandler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_error(403)

    with HTTPServer(("127.0.0.1", 0), ForbiddingHandler) as hub:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        result = subprocess.run(
            [*COMMAND, *arguments, "--backbone", "resnet18"],
            env=os.environ
            | {"HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}", "HF_HUB_CACHE": str(tmp_path)},
            capture_output=True,
            text=True,
        )
        hub.shutdown()
    assert result.returncode == 1
    assert "into a directory" in result.stderr
    assert "Traceback" not in result.stderr


def test_a_process_ends_with_all_its_output_and_nothing_else(
    trained_run, synthetic_dataset, synthetic_manifest, tmp_path
):
    arguments = [
        "predict",
        trained_run.folder,
        synthetic_dataset / synthetic_manifest["image"][0],
        "-o",
        "one.csv",
    ]
    result = subprocess.run([*COMMAND, *arguments], cwd=tmp_path, capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (0, "Wrote one.csv: predictions for 1 image.\n")
    assert all(line.startswith("Embedding") for line in result.stderr.splitlines())
    assert subprocess.run([*COMMAND, "no-such-command"], capture_output=True).returncode == 2


def test_another_run_is_replaced_only_when_forced(
    train_command, arguments, run_rejected, trained_run, dataset_copy
):
    shutil.copytree(trained_run.folder, dataset_copy / "run")
    (dataset_copy / "run/notes.txt").write_text("mine")
    assert "--force" in run_rejected()
    assert train_command(*arguments, "--force").exit_code == 0
    assert '"method": "contrast"' in (dataset_copy / "run/config.json").read_text()
    assert (dataset_copy / "run/notes.txt").read_text() == "mine"


def test_not_even_force_writes_among_other_files(run_rejected, dataset_copy):
    assert "holds other files" in run_rejected("--out", dataset_copy / "images", "--force")
    assert "not a writable directory" in run_rejected("--out", dataset_copy / "priors.csv/run")


def test_a_run_that_was_killed_while_writing_can_be_started_again(train_command, arguments, dataset_copy):
    (dataset_copy / "run/.unfinished").mkdir(parents=True)
    (dataset_copy / "run/.unfinished/priors.csv").write_text("half")
    (dataset_copy / "run/split.csv").write_text("moved in already")
    assert "split.csv" in train_command(*arguments).stderr  # it may be the user's
    assert train_command(*arguments, "--force").exit_code == 0
    assert not (dataset_copy / "run/.unfinished").exists()


def test_a_full_disk_is_named_and_leaves_the_old_run_whole(
    train_command, arguments, trained_run, dataset_copy
):
    before = {
        path.name: path.read_bytes()
        for path in shutil.copytree(trained_run.folder, dataset_copy / "run").iterdir()
    }
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (10**6, limits[1]))  # less than the backbone
    try:
        result = train_command(*arguments, "--force")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (result.exit_code, "backbone.safetensors" in result.stderr) == (1, True)
    assert {name: (dataset_copy / "run" / name).read_bytes() for name in before} == before
    assert train_command(*arguments, "--force").exit_code == 0


def test_the_cache_is_shown_and_cleared(train_command, arguments, tmp_path, monkeypatch):
    monkeypatch.setenv("PCP_CACHE_DIR", str(tmp_path / "cache"))
    assert "Embedding images: 100 of 100" in train_command(*arguments).stderr
    listing = train_command("cache").stdout
    assert "features: 0 files" not in listing
    assert "thumbnails: 0 files" not in listing
    assert train_command("cache", "--clear").exit_code == 0
    assert "features: 0 files" in train_command("cache").stdout


def test_bad_data_is_rejected_before_torch_is_imported(dataset_copy):
    (dataset_copy / "images/0003.png").unlink()
    code = (
        "import sys, pcp_priors, pcp_train, pcp_train.cli\n"
        "try: pcp_train.run('manifest.csv', 'priors.csv', 'run')\n"
        "except pcp_priors.InputError: print('torch' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], cwd=dataset_copy, text=True) == "False\n"
