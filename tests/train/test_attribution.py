"""Properties of explanations and corrections, on random tables and on weights that ignore the table."""

import numpy as np
import pytest
import torch

from pcp_priors import Concept, Kind, PriorTable
from pcp_priors.table import to_categorical
from pcp_train import Settings
from pcp_train.attribution import build_explanation, format_statement
from pcp_train.classifiers.linear import LinearLabelPredictor
from pcp_train.corrections import parse_corrections
from pcp_train.methods.base import ConceptPredictor
from pcp_train.model import Model

CONCEPTS = (
    *(Concept("border", name, Kind.EXACTLY_ONE) for name in ("absent", "irregular", "regular")),
    *(Concept("dots", name, Kind.AT_MOST_ONE) for name in ("black", "brown")),
    Concept("", "veil"),
)


def sample_probabilities(rng, row_count):
    """Skewed, so that values near 0 and 1 are common."""
    return np.hstack(
        [rng.dirichlet([0.3] * size, row_count)[:, :kept] for size, kept in ((3, 3), (3, 2), (2, 1))]
    )


@pytest.fixture(params=range(20))
def random_case(request):
    rng = np.random.default_rng(request.param)
    table = PriorTable(("a", "b", "c"), CONCEPTS, sample_probabilities(rng, 3))
    classifier = LinearLabelPredictor(table, Settings())
    classifier.weight.data = torch.from_numpy(rng.normal(0, 3, table.priors.shape))
    model = Model(table, Settings(), ConceptPredictor(1, 3, 6, Settings()), classifier, None)
    return model, sample_probabilities(rng, 1)


def test_a_correction_moves_the_odds_as_the_table_says(random_case):
    model, concepts = random_case
    table = model.table
    before = model.classify(torch.from_numpy(concepts)).probabilities[0].log().numpy()
    likelihoods = {(id, "no"): 1 - priors for id, priors in zip(table.ids, table.priors.T, strict=True)}
    for variable in table.variables:
        answers = zip(table.get_answer_names(variable), to_categorical(table.priors, variable).T, strict=True)
        likelihoods |= {(variable.column, answer): values for answer, values in answers}
    pair_count = 0
    for (name, answer), values in likelihoods.items():
        interventions = parse_corrections({name: answer}, table)
        shift = (
            model.classify(torch.from_numpy(concepts), interventions).probabilities[0].log().numpy() - before
        )
        is_favored = values[:, None] >= 2 * values
        assert (shift[:, None] > shift)[is_favored].all()
        pair_count += is_favored.sum()
    assert pair_count > 5


@pytest.mark.parametrize("corrections", [{}, {"dots": "(none)", "veil": True, "border:absent": "no"}])
def test_terms_agree_with_the_table_and_add_up_to_the_models_log_odds(random_case, corrections):
    model, concepts = random_case
    explanation = build_explanation(model, "", concepts, parse_corrections(corrections, model.table))
    probabilities, priors = explanation.class_probabilities, model.table.to_dict()
    assert explanation.score == pytest.approx(
        np.log(probabilities[explanation.label] / probabilities[explanation.against])
    )
    for terms in explanation.reasons, explanation.lines:
        assert explanation.baseline + sum(term.contribution for term in terms) == pytest.approx(
            explanation.score
        )
    for reason in explanation.reasons:
        gap = priors[explanation.label][reason.concept] - priors[explanation.against][reason.concept]
        assert reason.contribution * (gap if reason.answer == "yes" else -gap) >= 0
    assert len(explanation.lines) == 3
    assert not any(line.statement.endswith("absent: no") for line in explanation.lines)


@pytest.mark.parametrize(
    ("concepts", "answer_indices", "expected"),
    [
        (CONCEPTS[:3], [1, 2], "border: irregular or regular"),
        (CONCEPTS[3:5], [2], "dots: none"),
        ([Concept("pigmentation", "absent")], [1], "pigmentation: present"),
        ([Concept("", "no streaks")], [1], "streaks: yes"),
        ([Concept("", "no_streaks")], [0], "streaks: no"),
        ([Concept("", "nodule")], [1], "nodule: no"),
    ],
)
def test_statements_have_no_double_negative(concepts, answer_indices, expected):
    table = PriorTable(("a", "b"), tuple(concepts), np.zeros((2, len(concepts))))
    assert format_statement(table, table.variables[0], answer_indices) == expected


def test_a_contradicted_prediction_is_not_reported_as_residual(random_case):
    model, concepts = random_case
    before = build_explanation(model, "", concepts)
    corrections = {
        variable.column: model.table.get_answer_names(variable)[-1] for variable in model.table.variables
    }
    after = build_explanation(model, "", concepts, parse_corrections(corrections, model.table))
    assert (before.superseded, after.residual) == (0, 0)
