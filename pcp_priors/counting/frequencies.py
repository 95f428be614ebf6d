"""The frequency of each concept in each class, with small subtypes shrunk toward their parent."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from pcp_priors.annotations import parse_annotations
from pcp_priors.annotations.subtypes import format_subtype_name
from pcp_priors.concepts import Vocabulary
from pcp_priors.errors import InputError
from pcp_priors.io.values import normalize_value
from pcp_priors.manifest import Manifest
from pcp_priors.provenance import DECIMALS, Count, CountProvenance, compute_image_fingerprints, freeze_cells
from pcp_priors.table import PriorTable
from pcp_priors.text import format_indented_list
from pcp_priors.validation.rules import require_valid_table

# The concentration of the beta or Dirichlet prior that is centered on the parent's frequencies.
PSEUDO_COUNTS = 4.0
# From this many annotated images, shrinkage is well below the sampling error, so cells are plain frequencies.
MIN_UNSHRUNK_COUNT = 50


def match_rows(rows: pd.DataFrame, vocabulary: Vocabulary) -> pd.DataFrame:
    """Match the `label` and `subtype` of each of `rows` to the classes of `vocabulary`.

    Returns:
        The columns `class` and `diagnosis`: the class's parent, or else the class itself. Both are "" for
        an unknown label. Only `class` is "" if the label is a parent and no class has the row's subtype.
    """
    diagnoses = {each.name: each.parent or each.name for each in vocabulary.diagnoses}
    parents = {normalize_value(name): name for name in diagnoses.values()}

    def match_row(label: str, subtype: str) -> tuple[str, str]:
        label_class = vocabulary.find_class(label) or ""
        diagnosis = diagnoses.get(label_class) or parents.get(normalize_value(label), "")
        for name in (format_subtype_name(label, subtype), format_subtype_name(diagnosis, subtype), subtype):
            subtype_class = vocabulary.find_class(name) if subtype else None
            if subtype_class and (
                diagnoses[subtype_class] == diagnosis or (name != subtype and not diagnosis)
            ):
                return subtype_class, diagnoses[subtype_class]
        return label_class, diagnosis

    pairs = list(zip(rows["label"], rows["subtype"], strict=True))
    matches = {pair: match_row(*pair) for pair in set(pairs)}
    return pd.DataFrame([matches[pair] for pair in pairs], rows.index, ["class", "diagnosis"])


def count_frequencies(manifest: Manifest, vocabulary: Vocabulary, is_declared: bool) -> PriorTable:
    """Count a table, without validating it.

    Args:
        manifest: The rows to count.
        vocabulary: The table's classes and concepts.
        is_declared: Whether a concept file chose the concepts, for the provenance.

    Returns:
        The table, with NaN where no image of a class, or of a subtype's parent, is annotated.
    """
    concept_labels = parse_annotations(manifest.annotations, vocabulary.concepts).concept_labels
    matches = match_rows(manifest.rows, vocabulary)
    parents = {each.parent for each in vocabulary.diagnoses if each.parent}
    class_counts = _count_by_group(concept_labels, matches["class"])
    diagnosis_counts = _count_by_group(concept_labels, matches["diagnosis"]) if parents else {}
    no_counts = [Count(0, 0)] * len(vocabulary.ids)
    cells = {}
    for each in vocabulary.diagnoses:
        counts = class_counts.get(each.name, no_counts)
        if (diagnosis := each.parent or each.name) in parents:
            counts = [*map(_shrink_count, counts, diagnosis_counts.get(diagnosis, no_counts), strict=True)]
        cells[each.name] = {
            concept_id: count
            for concept_id, count in zip(vocabulary.ids, counts, strict=True)
            if count.annotated or count.prior is not None
        }
    is_annotated = ~np.isnan(concept_labels).all(axis=1)
    provenance = CountProvenance(
        sheet=manifest.source.name,
        rows="train" if manifest.has_splits else "all",
        counts=freeze_cells(cells),
        declared=is_declared,
        pseudo_counts=PSEUDO_COUNTS if parents else 0,
        images=compute_image_fingerprints(manifest.rows.loc[is_annotated, "path"]),
    )
    priors = provenance.tabulate(vocabulary.classes, vocabulary.ids, lambda count: count.frequency)
    return PriorTable.from_vocabulary(vocabulary, priors, provenance)


def validate_counted_table(table: PriorTable, manifest: Manifest) -> PriorTable:
    """Return `table`, or raise an `InputError` that names the cells that `manifest` does not annotate."""
    diagnoses = [each.parent or each.name for each in table.vocabulary.diagnoses]
    empty_cells = dict.fromkeys(
        f'column "{table.concepts[concept_index].column}", class "{diagnoses[class_index]}"'
        for class_index, concept_index in np.argwhere(np.isnan(table.priors))
    )
    if empty_cells:
        raise InputError(
            f"{manifest.source}: no {'training image' if manifest.has_splits else 'image'} is annotated in\n"
            f'{format_indented_list(empty_cells)}\nAn empty cell means "not annotated", never "no". '
            "Annotate a few such images, or leave the column out with ignore_columns (--ignore-column)."
        )
    return require_valid_table(table, f"the table counted from {manifest.source}")


def _count_by_group(concept_labels: NDArray[np.float64], groups: pd.Series[str]) -> dict[str, list[Count]]:
    grouped = pd.DataFrame(concept_labels).groupby(groups.to_numpy())
    present_counts, annotated_counts = grouped.sum().astype(int), grouped.count()
    return {
        name: [
            *map(Count, present_counts.loc[name].tolist(), annotated_counts.loc[name].tolist(), strict=True)
        ]
        for name in annotated_counts.index
    }


def _shrink_count(count: Count, parent_count: Count) -> Count:
    """Return `count` with the posterior mean as its prior, if it is of few images."""
    if count.annotated >= MIN_UNSHRUNK_COUNT or not parent_count.annotated:
        return count
    parent_frequency = parent_count.present / parent_count.annotated
    posterior_mean = (count.present + PSEUDO_COUNTS * parent_frequency) / (count.annotated + PSEUDO_COUNTS)
    return Count(count.present, count.annotated, round(posterior_mean, DECIMALS))
