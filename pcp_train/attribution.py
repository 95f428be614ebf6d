"""Explanations: what each concept contributes to one image's class."""

import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
lazy import torch

from pcp_priors import Kind, PriorTable
from pcp_priors.concepts import NONE_ANSWER, ConceptVariable
from pcp_priors.table import normalize_rows, to_categorical
from pcp_train.decisions import apply_interventions
from pcp_train.hierarchy import get_diagnoses, get_parent_indices
from pcp_train.metrics.reliability import ConceptReliability
from pcp_train.outputs import Floats
lazy from pcp_train.classifiers.base import LogOddsTerms
lazy from pcp_train.model import Model

UNUSUAL_PRIOR_THRESHOLD = 0.15  # an answer that is rarer than this in the predicted class is marked
NEGATED_NAME = re.compile(r"(?:no|not|without|absent|absence of) (.+)|non-(.+)|(.+) absent", re.IGNORECASE)
BARE_NEGATIONS = frozenset({"absent", "none", "no", "negative"})


@dataclass(frozen=True)
class Reason:
    """One concept of an explanation."""

    concept: str
    answer: str  # "yes" or "no"
    probability: float
    prior: float  # in the explanation's `column`
    unusual: bool
    corrected: bool
    reliability: str
    contribution: float | None = None  # a CBM's, to `score`. A group's is on the concept that is its answer
    label: str | None = None  # V-IP's class after this answer
    confidence: float | None = None


@dataclass(frozen=True)
class ExplanationLine:
    """One statement about the image: of an exclusive group, a yes/no concept, or a V-IP query."""

    variable: str  # the column of a predictions file
    concept: str  # the id of the concept whose map and reliability belong to the statement
    statement: str  # such as "pigment network: atypical" or "blue-whitish veil: no"
    probability: float  # of the statement
    prior: float  # the statement's frequency in the explanation's `column`
    other_prior: float  # its frequency in the runner-up class
    unusual: bool
    corrected: bool
    reliability: str
    contribution: float | None = None
    label: str | None = None
    confidence: float | None = None


@dataclass(frozen=True)
class Explanation:
    """A CBM's `reasons` and `lines` are sorted by contribution, and V-IP's in the order of its queries."""

    image: str
    method: str
    classifier: str
    label: str
    probability: float
    class_probabilities: dict[str, float]
    column: str  # the table's class that the priors are from: the label, or its most probable subtype
    against: str  # the runner-up class
    reasons: tuple[Reason, ...]
    lines: tuple[ExplanationLine, ...]
    score: float | None = None  # the log-odds of `column` over `against`: `baseline` plus all contributions
    baseline: float | None = None  # the part of `score` that is attributed to no concept
    residual: float | None = None  # the part of `baseline` from terms that disagree with the table
    superseded: float | None = None  # the part of `baseline` from predictions that a correction contradicts
    label_before: str | None = None  # without the corrections
    ood_score: float | None = None
    out_of_distribution: bool = False
    confounded: tuple[tuple[str, ...], ...] = ()  # sets of concepts that the model learned as one signal

    def to_dict(self) -> dict[str, Any]:
        """Return what `explain --json` prints."""
        return asdict(self)


@dataclass(frozen=True)
class _Case:
    """One image's concepts after interventions, with the two classes that its explanation compares."""

    table: PriorTable
    probabilities: Floats  # (n_concepts,)
    answers: list[bool]
    is_corrected: list[bool]
    label: int
    other_label: int
    reliability: Mapping[str, str]


def build_explanation(
    model: Model,
    image: str,
    concept_probabilities: Floats,
    interventions: Floats | None = None,
    reliability: Mapping[str, str] = frozendict(),
    ood_scores: Floats | None = None,
) -> Explanation:
    """Explain one image's class.

    Args:
        model: A model that predicts concepts.
        image: The image's name.
        concept_probabilities: (1, n_concepts), from `model.predict_concepts`.
        interventions: (1, n_concepts) in the order of `model.sorted_table`; see `apply_interventions`.
        reliability: Each concept's reliability by id, as in the "trust" of metrics.json.
        ood_scores: (1,), from `model.detect_novelty`.

    Returns:
        The explanation.
    """
    table, settings = model.sorted_table, model.settings
    concepts = torch.from_numpy(concept_probabilities)
    confirmed = np.full(concepts.shape, np.nan) if interventions is None else interventions
    inputs = model.build_classifier_input(concepts, confirmed)
    class_probabilities, questions = model.label_predictor.classify(inputs)
    label = _decide_label(model, class_probabilities)
    is_subtype = get_parent_indices(table, table.classes) == get_diagnoses(table).index(label)
    column = int(np.where(is_subtype, class_probabilities[0], -1).argmax())
    against = int(np.where(is_subtype, -1, class_probabilities[0]).argmax())
    by_diagnosis = dict(
        zip(
            get_diagnoses(table),
            model.label_predictor.sum_by_diagnosis(class_probabilities)[0].tolist(),
            strict=True,
        )
    )
    is_corrected = np.zeros(len(table.ids), bool)
    for variable in table.variables:
        is_corrected[[*variable.members]] = not np.isnan(confirmed[0, variable.members]).all()
    uncorrected = model.classify(concepts).probabilities if is_corrected.any() else class_probabilities
    # A sequential classifier's lines are the answers that it received.
    reported = (
        concepts if questions is not None else model.shrink_toward_lookup(concepts, uncorrected, ood_scores)
    )
    reported = torch.from_numpy(apply_interventions(reported.numpy(), confirmed, table))
    case = _Case(
        table,
        reported[0].numpy(),
        model.decide_concepts(reported)[0].tolist(),
        is_corrected.tolist(),
        column,
        against,
        reliability,
    )
    explanation = Explanation(
        image,
        settings.method,
        settings.classifier,
        label,
        by_diagnosis[label],
        {name: by_diagnosis[name] for name in get_diagnoses(model.table)},
        table.classes[column],
        table.classes[against],
        reasons=(),
        lines=(),
        label_before=_decide_label(model, uncorrected) if is_corrected.any() else None,
    )
    if questions is not None:
        return _add_queries(explanation, case, questions)
    return _add_contributions(
        explanation, case, model.label_predictor.compute_log_odds_terms(inputs, column, against)
    )


def format_statement(table: PriorTable, variable: ConceptVariable, answer_indices: list[int]) -> str:
    """Say that `variable` has one of the answers at `answer_indices`, without a double negative."""
    names = table.get_answer_names(variable)
    if variable.kind is not Kind.INDEPENDENT:
        answers = ["none" if names[index] == NONE_ANSWER else names[index] for index in answer_indices]
        return f"{variable.column}: {' or '.join(answers)}"
    concept = table.concepts[variable.members[0]]
    is_present = answer_indices == [0]
    name = concept.name.replace("_", " ")
    if concept.group and name.lower() in BARE_NEGATIONS:
        return f"{concept.group}: {'absent' if is_present else 'present'}"
    if negation := NEGATED_NAME.fullmatch(name):
        concept = replace(concept, name=negation[negation.lastindex or 0])
        is_present = not is_present
    return f"{concept.id}: {'yes' if is_present else 'no'}"


def _decide_label(model: Model, class_probabilities: torch.Tensor) -> str:
    return get_diagnoses(model.table)[model.decide_classes(class_probabilities)[0]]


def _add_contributions(explanation: Explanation, case: _Case, terms: LogOddsTerms) -> Explanation:
    """Attribute each variable's term to its answer or, if it disagrees with the table, to the residual."""
    table = case.table
    lines = []
    contributions = np.zeros(len(table.ids))
    residual = superseded = 0.0
    for variable, confirmed_term in zip(table.variables, terms.confirmed.tolist(), strict=True):
        members = [*variable.members]
        answers = [case.answers[member] for member in members]
        answer_index = answers.index(True) if any(answers) else len(members)
        line = _build_line(case, variable, [answer_index])
        direction = np.sign(line.prior - line.other_prior)
        contribution = 0.0
        for term in float(terms.predicted[members].sum()), confirmed_term:
            if np.sign(term) == direction:
                contribution += term
            elif line.corrected:
                superseded += term
            else:
                residual += term
        lines.append(replace(line, contribution=contribution))
        if any(answers):
            contributions[members[answer_index]] = contribution
        else:  # shared by the concepts whose absence points the same way
            gaps = direction * (table.priors[case.other_label, members] - table.priors[case.label, members])
            contributions[members] = contribution * normalize_rows(gaps.clip(min=0))
    reasons = [
        replace(_build_reason(case, index), contribution=value)
        for index, value in enumerate(contributions.tolist())
    ]
    return replace(
        explanation,
        reasons=tuple(sorted(reasons, key=lambda reason: -(reason.contribution or 0))),
        lines=tuple(sorted(lines, key=lambda line: -(line.contribution or 0))),
        score=terms.baseline + float(terms.predicted.sum() + terms.confirmed.sum()),
        baseline=terms.baseline + residual + superseded,
        superseded=superseded,
        residual=residual,
    )


def _add_queries(explanation: Explanation, case: _Case, questions: pd.DataFrame) -> Explanation:
    table = case.table
    variables = {member: variable for variable in table.variables for member in variable.members}
    reasons, lines = [], []
    for concept_id, label, confidence in questions[["concept", "label", "confidence"]].to_numpy():
        index = table.ids.index(concept_id)
        variable = variables[index]
        answer_index = variable.members.index(index)
        other_indices = [
            each for each in range(len(table.get_answer_names(variable))) if each != answer_index
        ]
        line = _build_line(case, variable, [answer_index] if case.answers[index] else other_indices, index)
        lines.append(replace(line, label=label, confidence=confidence))
        reasons.append(replace(_build_reason(case, index), label=label, confidence=confidence))
    return replace(explanation, reasons=tuple(reasons), lines=tuple(lines))


def _build_reason(case: _Case, index: int) -> Reason:
    concept_id, is_present = case.table.ids[index], case.answers[index]
    prior = float(case.table.priors[case.label, index])
    return Reason(
        concept_id,
        "yes" if is_present else "no",
        float(case.probabilities[index]),
        prior,
        (prior if is_present else 1 - prior) < UNUSUAL_PRIOR_THRESHOLD,
        case.is_corrected[index],
        case.reliability.get(concept_id, ConceptReliability.UNCHECKED.value),
    )


def _build_line(
    case: _Case, variable: ConceptVariable, answer_indices: list[int], concept_index: int | None = None
) -> ExplanationLine:
    table = case.table
    rows = np.stack([case.probabilities, table.priors[case.label], table.priors[case.other_label]])
    probability, prior, other_prior = to_categorical(rows, variable)[:, answer_indices].sum(axis=1).tolist()
    if concept_index is None:
        # For "no" and "(none)", the most probable member.
        is_member = answer_indices[0] < len(variable.members)
        concept_index = variable.members[
            answer_indices[0] if is_member else int(rows[0, variable.members].argmax())
        ]
    concept_id = table.ids[concept_index]
    return ExplanationLine(
        variable.column,
        concept_id,
        format_statement(table, variable, answer_indices),
        probability,
        prior,
        other_prior,
        prior < UNUSUAL_PRIOR_THRESHOLD,
        case.is_corrected[concept_index],
        case.reliability.get(concept_id, ConceptReliability.UNCHECKED.value),
    )
