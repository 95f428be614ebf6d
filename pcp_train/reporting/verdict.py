"""The verdict on a run's concepts, as sentences."""

from collections import Counter

from pcp_priors.text import format_count, format_names
from pcp_train.metrics.reliability import ConceptReliability
from pcp_train.reporting.tables import CONCEPT_SCORES, Metrics, format_score

MAX_NAMED_CONCEPTS = 3


def build_verdict(metrics: Metrics) -> list[str]:
    """Return the verdict on the run with these `metrics`. The first sentence is the conclusion."""
    if metrics["classifier"] is None:
        return ["A black box: it predicts no concepts."]
    if metrics["classes"] is None:
        return ["Verdict: concepts unverified.", "There are no test images to score."]
    if metrics["concepts"] is None:
        return [
            "Verdict: concepts unverified.",
            "No test image is annotated with the table's concepts, and a wrong table can give good class "
            "scores too.",
        ]
    sentences = [
        _format_conclusion(metrics),
        _format_inverted_concepts(metrics),
        _format_subtype_share(metrics),
        _format_reliability_counts(metrics),
    ]
    return [sentence for sentence in sentences if sentence]


def format_inverted_concept(concept_id: str, classes: Metrics) -> str:
    """Return the evidence in `classes`, an entry of `inverted` in metrics.json, on `concept_id`."""
    cells = [
        f'in "{name}", annotated in {means["annotated"]:.0%} of the images and predicted at '
        f"{means['predicted']:.0%}"
        for name, means in classes.items()
    ]
    return f'"{concept_id}": {"; ".join(cells)}.'


def _list_clear_gains(metrics: Metrics) -> tuple[list[str], list[str]]:
    """Return the scores whose paired interval is above 0, and those for which it is below."""
    intervals = {name: metrics["concepts"].get(f"{name}_gain_interval", (0, 0)) for name in CONCEPT_SCORES}
    return (
        [name for name, (low, _) in intervals.items() if low > 0],
        [name for name, (_, high) in intervals.items() if high < 0],
    )


def _join_score_titles(names: list[str]) -> str:
    *others, last = (CONCEPT_SCORES[name] for name in names)
    return f"{', '.join(others)} and {last}" if others else last


def _format_conclusion(metrics: Metrics) -> str:
    better, worse = _list_clear_gains(metrics)
    undecided = [name for name in CONCEPT_SCORES if name not in better + worse]
    if better:
        conclusion = f"the model beats the class lookup in concept {_join_score_titles(better)}"
        if worse:
            conclusion += f", but is worse in {_join_score_titles(worse)}"
        elif undecided:
            conclusion += f", but not in {_join_score_titles(undecided)}"
    else:
        conclusion = "the model does not beat the class lookup"
        if worse:
            conclusion += f", and is worse in concept {_join_score_titles(worse)}"
    if count := len(metrics["inverted"]):
        conclusion += f". {format_count(count, 'concept')} {'is' if count == 1 else 'are'} inverted"
    return f"Verdict: {conclusion}."


def _format_inverted_concepts(metrics: Metrics) -> str:
    cells = [
        f'"{concept_id}" in {format_names(classes)}' for concept_id, classes in metrics["inverted"].items()
    ]
    if not cells:
        return ""
    if len(cells) > MAX_NAMED_CONCEPTS:
        cells[MAX_NAMED_CONCEPTS:] = [f"and {len(cells) - MAX_NAMED_CONCEPTS} more"]
    return f"Check the table for swapped or wrong cells: {'; '.join(cells)}."


def _format_subtype_share(metrics: Metrics) -> str:
    if not metrics["subtype_lookup"]:
        return ""
    shares = []
    for name, title in CONCEPT_SCORES.items():
        gain, subtype_gain = (metrics[source][f"{name}_gain"] for source in ("concepts", "subtype_lookup"))
        if gain is not None and gain > 0:
            share = "all" if subtype_gain >= gain else f"{max(subtype_gain, 0) / gain:.0%}"
            shares.append(
                f"{share} of the gain in {title} ({format_score(subtype_gain, True)} of "
                f"{format_score(gain, True)})"
            )
    if not shares:
        return ""
    return f"Predicting the subtype alone, with no concept read from the image, gives {'; '.join(shares)}."


def _format_reliability_counts(metrics: Metrics) -> str:
    counts = Counter(metrics["trust"].values())
    total = counts.total()
    count = counts.pop(ConceptReliability.DISCRIMINATIVE, 0)
    sentence = f"{count} of {format_count(total, 'concept')} {'tells' if count == 1 else 'tell'} images apart"
    others = [
        f"{reliability}: {counts[reliability]}" for reliability in ConceptReliability if counts[reliability]
    ]
    return f"{sentence} ({'; '.join(others)})." if others else f"{sentence}."
