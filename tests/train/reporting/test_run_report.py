"""The reports in a real browser: Chromium, from the PATH."""

import os
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import sync_playwright

import pcp_priors
import pcp_train
from pcp_train.data.synthetic import generate_synthetic_dataset

SPECIAL_NAMES = ["<script>alert(1)</script>", "=1+1", "[/bold]", "$x_$", "a very long name " * 4 + "x" * 80]


@pytest.fixture(scope="module")
def open_report():
    """Opens a page at a phone's width, checks it, and returns it with the file URLs that it requested."""
    if not (chromium := shutil.which("chromium")) and not os.environ.get("CI"):
        pytest.skip("needs chromium")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)

        def open_page(path, expected_errors=0):
            page, errors, requests = browser.new_page(viewport={"width": 390, "height": 844}), [], []
            page.on("console", lambda message: errors.append(message.text))
            page.on("pageerror", lambda error: errors.append(error))
            page.on("request", lambda request: requests.append(request.url))
            page.goto(path.as_uri())
            assert len(errors) == expected_errors, errors
            assert all(url.startswith(("file:", "data:")) for url in requests)
            assert page.evaluate("document.documentElement.scrollWidth") <= 390
            assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
            assert page.inner_text("body").count("not diagnosis") == 1
            assert path.stat().st_size < 5e6
            return page, [url for url in requests[1:] if url.startswith("file:")]

        yield open_page


def test_a_report_leads_with_its_verdict_and_links_its_images(open_report, trained_run):
    page, files = open_report(trained_run.folder / "report.html")
    assert page.inner_text(".verdict").startswith("Verdict: the model")
    low, high = trained_run.metrics["concepts"]["f1_gain_interval"]
    assert f"[{low:+z.3f}, {high:+z.3f}]" in page.inner_text(".verdict")
    assert "Incorrect" in page.inner_text("body")
    assert "--folds" in page.inner_text("body")
    thumbnails = [url for url in files if url.endswith(".jpg")]
    assert thumbnails
    assert not any(str(trained_run.folder) in url for url in thumbnails)
    assert ".png" in page.evaluate("getComputedStyle(document.querySelector('.name'), '::after').content")


def test_a_forwarded_report_has_every_warning_and_no_name_or_image(
    open_report, dataset_copy, synthetic_manifest, default_settings, tmp_path
):
    (dataset_copy / "Ann Smith.png").write_text("not an image")
    rows = synthetic_manifest.assign(site=["north", "south"] * 50)
    rows.loc[0, "image"] = "Ann Smith.png"
    rows.to_csv(dataset_copy / "manifest.csv", index=False)
    run = pcp_train.run(
        dataset_copy / "manifest.csv",
        dataset_copy / "priors.csv",
        tmp_path / "run",
        default_settings,
        skip_unreadable=True,
        by="site",
    )
    assert "Smith" in str(run.metrics["warnings"])
    forwarded = Path(shutil.copy(run.folder / "report.html", tmp_path))
    private_strings = [
        *("Smith", ".png", "image/jpeg", "file:/", str(tmp_path)),
        *(os.environ["PCP_CACHE_DIR"], default_settings.backbone),
    ]
    assert [text for text in private_strings if text in forwarded.read_text()] == []
    page, _ = open_report(forwarded, expected_errors=1)  # the style sheet is missing
    assert page.locator(".warnings li").count() == len(run.metrics["warnings"])
    assert page.locator(".thumbnail:visible").count() == 0
    assert "south" in page.inner_text("body")


def test_embedded_images_are_inside_and_the_report_says_so(
    open_report, synthetic_dataset, default_settings, tmp_path
):
    settings = default_settings.derive(classifier="vip")
    pcp_train.run(
        synthetic_dataset / "manifest.csv",
        synthetic_dataset / "priors.csv",
        tmp_path,
        settings,
        embed_images=True,
    )
    page, files = open_report(tmp_path / "report.html")
    assert not files
    assert "image/jpeg" in page.content()
    assert "patients' images inside" in page.inner_text("body")


@pytest.mark.parametrize(("n_classes", "n_concepts"), [(2, 8), (50, 300)])
def test_small_and_large_tables_with_special_names(
    open_report, n_classes, n_concepts, default_settings, tmp_path
):
    rows = pd.read_csv(generate_synthetic_dataset(tmp_path, per_class=n_classes + 4))
    labels, names = ([*SPECIAL_NAMES, *(f"{noun} {n}" for n in range(300))] for noun in ("class", "finding"))
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.random((n_concepts, n_classes)).round(2), columns=labels[:n_classes])
    table.insert(0, "concept", names[:n_concepts])
    table.insert(0, "group", "")
    rows = pd.DataFrame(
        {
            "image": [tmp_path / name for name in rows["image"]],
            "label": np.resize(labels[:n_classes], len(rows)),
        }
    )
    rows[names[:8]] = rng.choice(["yes", "no"], (len(rows), 8))
    pcp_train.run(rows, table, tmp_path / "run", default_settings)
    text = open_report(tmp_path / "run/report.html")[0].inner_text("body")
    assert all(name in text for name in SPECIAL_NAMES)


def test_a_noise_report_leads_with_its_conclusion(open_report, synthetic_dataset, default_settings, tmp_path):
    inputs = synthetic_dataset / "manifest.csv", synthetic_dataset / "priors.csv"
    compared = shutil.copy(inputs[1], tmp_path / "_$x_$<b>.csv")
    result = pcp_train.noise(
        *inputs, tmp_path / "noise", default_settings, levels=[0.5], seeds=1, compare=[compared]
    )
    expected = result.conclusion.replace(compared.name, "Compared table 1")  # the report names no file
    assert open_report(result.folder / "report.html")[0].inner_text(".verdict") == expected


def test_a_run_with_subtypes_is_scored_by_diagnosis_beside_the_subtype_lookup(
    open_report, dataset_copy, synthetic_manifest, paper_settings, tmp_path
):
    diagnoses = synthetic_manifest["label"].isin(["alpha", "beta"]).map({True: "benign", False: "malignant"})
    manifest = dataset_copy / "manifest.csv"
    synthetic_manifest.rename(columns={"label": "histology"}).assign(label=diagnoses).to_csv(
        manifest, index=False
    )
    layout = pcp_priors.Layout(label_column="label", subtype_column="histology")
    table = pcp_priors.count_table(manifest, layout=layout)
    run = pcp_train.run(manifest, table, tmp_path / "run", paper_settings, layout=layout)
    assert set(run.metrics["classes"]["by_class"]) == {"benign", "malignant"}
    assert "subtype lookup" in open_report(run.folder / "report.html")[0].inner_text("body")
    (scores,) = pcp_train.evaluate(run.folder, manifest, layout=pcp_priors.Layout(label_column="label"))[
        "runs"
    ]
    assert scores["concepts"]["within_class_auroc"] == pytest.approx(
        run.metrics["concepts"]["within_class_auroc"]
    )


@pytest.mark.parametrize(
    ("method", "held_out_split", "expected"),
    [("black-box", "test", "A black box"), ("contrast", "val", "no test images")],
)
def test_a_run_without_concepts_or_test_images_has_a_report(
    method, held_out_split, expected, open_report, dataset_copy, synthetic_manifest, paper_settings, tmp_path
):
    manifest = dataset_copy / "manifest.csv"
    synthetic_manifest.assign(split=["train", "train", "train", held_out_split] * 25).to_csv(
        manifest, index=False
    )
    run = pcp_train.run(
        manifest, dataset_copy / "priors.csv", tmp_path / "run", paper_settings.derive(method=method)
    )
    assert expected in open_report(run.folder / "report.html")[0].inner_text(".verdict")
