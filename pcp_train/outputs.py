"""A model's predictions for a set of images."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from pcp_priors import PriorTable
from pcp_train.hierarchy import get_diagnoses

type Floats = NDArray[np.float64]
type Labels = NDArray[np.intp]
type Features = NDArray[np.float32]  # (n_samples, n_features)


class ConceptPredictions(NamedTuple):
    """Both arrays have shape (n_samples, n_concepts)."""

    probabilities: Floats
    answers: NDArray[np.bool_]

    def select_rows(self, rows: Labels | NDArray[np.bool_]) -> ConceptPredictions:
        return ConceptPredictions(self.probabilities[rows], self.answers[rows])


@dataclass(frozen=True)
class Prediction:
    """Predictions in the order of `table`'s diagnoses and concepts."""

    table: PriorTable
    labels: Labels  # (n_samples,) indices into `get_diagnoses(table)`
    class_probabilities: Floats  # (n_samples, n_diagnoses)
    concepts: ConceptPredictions | None  # None for a black box
    # Baselines that use only the predicted class: the table's columns by diagnosis, weighted by the class
    # probabilities; the predicted diagnosis's column; and the subtypes' columns, if the table has subtypes.
    lookup: ConceptPredictions
    hard_lookup: ConceptPredictions
    subtype_lookup: ConceptPredictions | None = None
    questions: pd.DataFrame | None = None  # a sequential classifier's queries; `image` is a sample index
    ood_scores: Floats | None = None  # (n_samples,); None if the run has no detector
    is_ood: NDArray[np.bool_] | None = None

    def to_frame(self, allow_ood: bool = True) -> pd.DataFrame:
        """Return the columns of a predictions file, except `image`.

        Unless `allow_ood` is set, an out-of-distribution image has only its two last columns filled.
        """
        table, n_samples = self.table, len(self.labels)
        diagnoses = get_diagnoses(table)
        columns: dict[str, NDArray[Any]] = {
            "label": np.array(diagnoses)[self.labels],
            "p(label)": self.class_probabilities[np.arange(n_samples), self.labels].round(6),
        }
        if self.concepts is not None:
            for variable in table.variables:
                chosen = self.concepts.answers[:, variable.members]
                answer_indices = np.where(chosen.any(axis=1), chosen.argmax(axis=1), -1)
                columns[variable.column] = np.array(table.get_answer_names(variable))[answer_indices]
            for concept_id, probabilities in zip(table.ids, self.concepts.probabilities.T, strict=True):
                columns[f"p({concept_id})"] = probabilities.round(6)
        for name, probabilities in zip(diagnoses, self.class_probabilities.T, strict=True):
            columns[table.get_unique_heading(f"p(label:{name})")] = probabilities.round(6)
        frame = pd.DataFrame(columns)
        is_ood = np.zeros(n_samples, bool) if self.is_ood is None else self.is_ood
        if not allow_ood:
            frame = frame[~is_ood].reindex(frame.index)
        ood_columns = {
            "ood_score": np.full(n_samples, np.nan) if self.ood_scores is None else self.ood_scores.round(4),
            "out_of_distribution": np.where(is_ood, "yes", "no"),
        }
        return frame.join(pd.DataFrame(ood_columns).rename(columns=table.get_unique_heading))

    def build_question_frame(
        self, image_names: pd.Series[str], allow_ood: bool = True
    ) -> pd.DataFrame | None:
        """Return the rows of a questions file, with `image_names` in place of sample indices.

        Unless `allow_ood` is set, out-of-distribution images have no rows.
        """
        if self.questions is None:
            return None
        questions = self.questions
        if not allow_ood and self.is_ood is not None:
            questions = questions[~self.is_ood[questions["image"]]].reset_index(drop=True)
        return questions.assign(image=image_names.to_numpy()[questions["image"]])


def concatenate_predictions(predictions: Sequence[Prediction]) -> Prediction:
    """Concatenate the `predictions` of cross-validation folds. The result's table is the folds' mean."""
    first = predictions[0]

    def concatenate_field(name: str) -> Any:
        parts = [getattr(each, name) for each in predictions]
        if isinstance(parts[0], ConceptPredictions):
            return ConceptPredictions(*map(np.concatenate, zip(*parts, strict=True)))
        return None if parts[0] is None else np.concatenate(parts)

    names = [field.name for field in fields(Prediction) if field.name not in ("table", "questions")]
    table = replace(first.table, priors=np.mean([each.table.priors for each in predictions], axis=0))
    return Prediction(table, **{name: concatenate_field(name) for name in names})
