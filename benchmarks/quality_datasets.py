"""The data sets and tables of the quality benchmark."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from pcp_priors import Layout, PriorTable, count_table, read_table
from pcp_priors.io.tabular import Sheet

MODEL_LABELLED_DIRECTORY = Path(__file__).parent / "model_labelled"
CUB_ATTRIBUTE_COUNT = 312  # as published; some redistributed copies append others
CUB_NOT_VISIBLE = 1  # the certainty of an attribute that the annotator could not see


@dataclass(frozen=True)
class BenchmarkCase:
    """A data set with one table. A counted table is recounted on each fold's training rows."""

    name: str
    data: Sheet
    table: PriorTable
    preset: str | None = None
    layout: Layout | None = None
    has_test_split: bool = False  # otherwise it is cross-validated


def iter_wbcatt_cases(directory: Path) -> Iterator[BenchmarkCase]:
    """Yield the cases of WBCatt as published in `directory`."""
    tables = {
        "counted": count_table(directory / "pbc_attr_v1_train.csv"),
        "model-labelled": read_table(MODEL_LABELLED_DIRECTORY / "wbcatt.csv"),
    }
    for name, table in tables.items():
        yield BenchmarkCase(f"WBCatt, {name}", directory, table, "wbcatt", has_test_split=True)


def iter_ph2_cases(directory: Path) -> Iterator[BenchmarkCase]:
    """Yield the cases of PH2 as published in `directory`, in the paper's 8 concepts."""
    sources = {
        "counted": "ph2-paper",
        "model-labelled": MODEL_LABELLED_DIRECTORY / "ph2-paper.csv",
        "counted by subtype": "ph2-subtypes",
    }
    for name, source in sources.items():
        yield BenchmarkCase(f"PH2, {name}", directory, read_table(source), "ph2")


def iter_breast_cases(directory: Path) -> Iterator[BenchmarkCase]:
    """Yield the cases of BrEaST. `directory` has manifest.csv: image, label, birads and the descriptors."""
    by_subtype = pd.read_csv(directory / "manifest.csv", dtype=str, keep_default_na=False)
    by_subtype["image"] = [str(directory.absolute() / image) for image in by_subtype["image"]]
    by_diagnosis = by_subtype.drop(columns="birads")
    by_category = by_diagnosis.assign(label=by_subtype["birads"])
    layout = Layout(subtype_column="birads")
    yield BenchmarkCase("BrEaST, counted", by_diagnosis, count_table(by_diagnosis))
    yield BenchmarkCase(
        "BrEaST, model-labelled", by_diagnosis, read_table(MODEL_LABELLED_DIRECTORY / "breast-diagnosis.csv")
    )
    yield BenchmarkCase(
        "BrEaST, counted by subtype", by_subtype, count_table(by_subtype, layout), layout=layout
    )
    yield BenchmarkCase(
        "BrEaST, model-labelled by subtype", by_subtype, read_table("breast-ultrasound"), layout=layout
    )
    yield BenchmarkCase("BrEaST in six categories, counted", by_category, count_table(by_category))


def iter_cub_cases(directory: Path) -> Iterator[BenchmarkCase]:
    """Yield the case of CUB-200-2011 as published in `directory`, or of a subset of its species."""
    manifest = read_cub_manifest(directory)
    yield BenchmarkCase("CUB, counted", manifest, count_table(manifest), has_test_split=True)


def read_cub_manifest(directory: Path) -> pd.DataFrame:
    """Return a manifest of the images in `directory`/images.txt, with a yes/no column for each attribute."""

    def read_columns(path: Path, *names: str) -> pd.DataFrame:
        return pd.read_csv(path, sep=r"\s+", names=["id", *names], usecols=range(len(names) + 1), index_col=0)

    images = read_columns(directory / "images.txt", "path")["path"]
    is_training = read_columns(directory / "train_test_split.txt", "is_training")["is_training"]
    # The published archive has attributes.txt beside the directory, not in it.
    parent = directory if (directory / "attributes.txt").exists() else directory.absolute().parent
    names = read_columns(parent / "attributes.txt", "name")["name"]
    names = names.str.removeprefix("has_").str.replace("::", ":").str.replace("_", " ")
    labels = read_columns(
        directory / "attributes/image_attribute_labels.txt", "attribute", "is_present", "certainty"
    )
    labels["answer"] = np.select(
        [labels["certainty"].eq(CUB_NOT_VISIBLE), labels["is_present"].eq(1)], ["", "yes"], "no"
    )
    manifest = pd.DataFrame(
        {
            "image": images.map(lambda path: str(directory.absolute() / "images" / path)),
            "label": images.str.extract(r"^\d+\.([^/]+)/", expand=False).str.replace("_", " "),
            "split": is_training[images.index].map({1: "train", 0: "test"}),
        }
    )
    answers = labels.pivot(columns="attribute", values="answer").loc[:, :CUB_ATTRIBUTE_COUNT]
    answers = answers.rename(columns=names)
    return manifest.join(answers).reset_index(drop=True)
