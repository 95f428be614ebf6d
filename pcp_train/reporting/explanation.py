"""An explanation as text."""

from pcp_priors.text import escape_control_characters, format_count, format_names
from pcp_train.attribution import Explanation, ExplanationLine
from pcp_train.reporting.tables import print_table

MAX_LINES = 8  # of a CBM, by absolute contribution; the others are summed
MAX_UNUSUAL_LINES = 4  # in addition
SUPERSEDED_NAME = "image evidence first read as the corrected concepts"
INTERCEPT_NAME = "intercept: all concepts at their mean priors"
RESIDUAL_NAME = "other evidence, which the table does not explain"


def format_headline(explanation: Explanation) -> str:
    """Return the class and the probability of `explanation`, as a sentence."""
    headline = f"{explanation.label}, with probability {explanation.probability:.3f}."
    if explanation.label_before is not None:
        headline += f" Before the correction: {explanation.label_before}."
    return headline


def format_caveats(explanation: Explanation) -> list[str]:
    """Return what a reader of `explanation` must know in order to interpret it, as sentences."""
    caveats = []
    if explanation.out_of_distribution:
        caveats.append(
            f"This image is unlike the training images (out-of-distribution score "
            f"{explanation.ood_score:.1f})."
        )
    if (
        explanation.score is not None
        and not {explanation.column, explanation.against} <= explanation.class_probabilities.keys()
    ):
        caveats.append(
            f'The terms compare the most probable subtypes, "{explanation.column}" and '
            f'"{explanation.against}". '
            "The probability is summed over all subtypes of the diagnosis."
        )
    shown = {line.concept for line in select_lines(explanation)}
    for concept_ids in explanation.confounded:
        if len(shown.intersection(concept_ids)) > 1:
            caveats.append(
                f"{format_names([each for each in concept_ids if each in shown], 8)} are one signal: the "
                "table cannot tell them apart, so they are not independent evidence."
            )
    return caveats


def select_lines(explanation: Explanation) -> list[ExplanationLine]:
    """Return the lines to display: all queries, or the largest, corrected and unusual terms."""
    if explanation.score is None:
        return [*explanation.lines]
    ranked = sorted(explanation.lines, key=lambda line: -abs(line.contribution or 0))
    selected = {
        *ranked[:MAX_LINES],
        *[line for line in ranked[MAX_LINES:] if line.unusual][:MAX_UNUSUAL_LINES],
    }
    return [line for line in explanation.lines if line in selected or line.corrected]


def format_line(line: ExplanationLine) -> str:
    """Return the statement of `line`, marked if it is corrected, uncertain or unusual."""
    # The default method names a rare concept below a probability of 0.5.
    conditions = {"corrected": line.corrected, "uncertain": line.probability < 0.5, "unusual": line.unusual}
    marks = [name for name, applies in conditions.items() if applies]
    return f"{line.statement} ({', '.join(marks)})" if marks else line.statement


def sum_other_terms(explanation: Explanation) -> dict[str, float]:
    """Return the terms of a CBM's score that `select_lines(explanation)` omits, by name."""
    if explanation.baseline is None or explanation.residual is None:
        return {}
    selected = set(select_lines(explanation))
    omitted = [line.contribution or 0 for line in explanation.lines if line not in selected]
    terms = {format_count(len(omitted), "other concept"): sum(omitted)} if omitted else {}
    superseded = explanation.superseded or 0
    if superseded:
        terms[SUPERSEDED_NAME] = superseded
    intercept = explanation.baseline - explanation.residual - superseded
    return terms | {RESIDUAL_NAME: explanation.residual, INTERCEPT_NAME: intercept}


def build_explanation_table(explanation: Explanation) -> list[list[str]]:
    """Return `explanation` as a text table: the headings, then the rows."""
    is_additive = explanation.score is not None
    rows = [
        [
            "concept",
            "p",
            f"prior in {explanation.column}",
            f"in {explanation.against}",
            "reliability",
            *(["for (+) or against"] if is_additive else ["class so far", "confidence"]),
        ]
    ]
    for line in select_lines(explanation):
        values = [f"{value:.2f}" for value in (line.probability, line.prior, line.other_prior)]
        effect = (
            [f"{line.contribution:+z.2f}"] if is_additive else [str(line.label), f"{line.confidence:.3f}"]
        )
        rows.append([format_line(line), *values, line.reliability, *effect])
    if explanation.score is not None:
        totals = sum_other_terms(explanation) | {f"log-odds over {explanation.against}": explanation.score}
        rows += [[name, "", "", "", "", f"{value:+z.2f}"] for name, value in totals.items()]
    return rows


def print_explanation(explanation: Explanation) -> None:
    """Print `explanation` to standard output."""
    print(
        escape_control_characters(
            f"{explanation.image}: {format_headline(explanation)} Method: {explanation.method}."
        )
    )
    print_table(build_explanation_table(explanation))
    for caveat in format_caveats(explanation):
        print(escape_control_characters(caveat))
