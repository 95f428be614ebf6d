"""A run's scores as sentences, and the terminal output of `run` and `evaluate`."""

from pcp_priors.text import escape_control_characters, format_count, format_names
from pcp_train.reporting import tables
from pcp_train.reporting.agreement import print_agreement
from pcp_train.reporting.tables import CONCEPT_SCORES, Metrics, format_estimate, format_score, print_table
from pcp_train.reporting.verdict import build_verdict

MAX_PRINTED_CONFLICTS = 10
MIN_TEST_IMAGES = 200  # with fewer, cross-validation is suggested
MIN_SHIFT = 1.5  # the median out-of-distribution score from which data counts as shifted
LOOKUP_NOTE = (
    "The class lookup reads the concepts off the table, given only the predicted class. Only a gain over it "
    "comes from the image itself. A within-class AUROC of 0.5 is chance. In brackets: 95% intervals."
)


def describe_run(metrics: Metrics) -> str:
    """Return the method and the image counts of the run with these `metrics`."""
    images = metrics["images"]
    method = tables.format_method(metrics) + (", fine-tuned" if metrics["finetuned"] else "")
    training = f"{images['train']:,} images"
    if images["examples"]:
        training += f" ({images['examples']:,} of them annotated examples)"
    if metrics.get("folds"):
        return (
            f"Method: {method}. Scored on {images['scored']:,} images by {metrics['folds']}-fold "
            f"cross-validation. The final model was trained on {training}."
        )
    return f"Method: {method}. Trained on {training}, scored on {images['scored']:,} test images."


def list_cautions(metrics: Metrics) -> list[str]:
    """Return the limits on what the scores in `metrics` show, as sentences."""
    leaks, images = metrics["leaks"], metrics["images"]
    lines = []
    if leaks["test"]:
        lines.append(
            "Test images whose content or patient is in another split, left out of the scores: "
            f"{leaks['test']:,}."
        )
    if leaks["val"]:
        lines.append(f"Validation images whose content or patient is also in training: {leaks['val']:,}.")
    by_class = metrics["classes"]["by_class"] if metrics["classes"] else {}
    if untested := [name for name, scores in by_class.items() if not scores["images"]]:
        lines.append(f"No test image is of {format_names(untested)}, so the scores exclude it. Add images.")
    if metrics["doubts"]:
        cells = format_count(len(metrics["doubts"]), "cell")
        lines.append(f"The training data conflicts with {cells} of the table: see doubts.csv.")
    if 0 < images["scored"] < MIN_TEST_IMAGES and not metrics.get("folds"):
        lines.append(
            f"With only {format_count(images['scored'], 'test image')}, the intervals are wide. "
            "Use --folds 5 to score every image by cross-validation."
        )
    return lines


def format_conflict(cell: Metrics) -> str:
    """Return `cell`, a row of doubts.csv, as a sentence."""
    sentence = f'"{cell["concept"]}" in "{cell["class"]}", {cell["prior"]:.2f}: {cell["evidence"]}.'
    if cell["refined"] != cell["prior"]:
        sentence += f" It is {cell['refined']:.2f} in refined.csv."
    return sentence


def format_shift(shift: Metrics) -> str:
    """Return `shift`, that entry of metrics.json, as sentences."""
    median = shift["median_ood_score"]
    text = f"Median out-of-distribution score: {median:.2f}, where 1 is typical of the training data."
    if count := shift["out_of_distribution"]:
        text += f" Predictions would abstain on {format_count(count, 'image')}, which the scores include."
    if median >= MIN_SHIFT:
        text += " This data is shifted from the training images."
    return text


def list_headline_scores(metrics: Metrics) -> list[str]:
    """Return the main scores in `metrics`, each beside its baseline."""
    if not metrics["classes"]:
        return []
    baseline = format_score(metrics["linear_baseline"]["macro_f1"])
    condition = " at the threshold for sensitivity" if metrics.get("threshold") else ""
    lines = [
        f"Class macro F1{condition}: {format_estimate(metrics['classes'], 'macro_f1')}; "
        f"a linear model on the features: {baseline}"
    ]
    for name, title in CONCEPT_SCORES.items() if metrics["concepts"] else ():
        lookup = format_score(tables.select_better_lookup(metrics, name)[name])
        lines.append(
            f"Concept {title}: {format_estimate(metrics['concepts'], name)}; class lookup: {lookup}; "
            f"gain: {format_estimate(metrics['concepts'], f'{name}_gain')}"
        )
    if questions := metrics.get("questions"):
        lines.append(f"Mean number of questions per image: {questions['mean_asked']:.1f}")
    return lines


def print_summary(metrics: Metrics) -> None:
    """Print the run with these `metrics`: tables first, so that the verdict stays on the screen."""
    print(describe_run(metrics))
    sections = (
        ("classes", tables.build_class_table, None),
        ("threshold", tables.build_threshold_table, "\n"),
        ("questions", tables.build_query_table, None),
        ("concepts", tables.build_concept_table, None),
        ("concepts", tables.build_lookup_table, None),
    )
    for name, build_table, separator in sections:
        if metrics.get(name):
            print_table(build_table(metrics, separator))
    print_agreement(metrics)
    for table in tables.build_subgroup_tables(metrics):
        print_table(table)
    lines = [
        *(f"Conflict: {format_conflict(cell)}" for cell in metrics["doubts"][:MAX_PRINTED_CONFLICTS]),
        *list_cautions(metrics),
        *([LOOKUP_NOTE] if metrics["concepts"] else []),
        *list_headline_scores(metrics),
        *build_verdict(metrics),
    ]
    print(escape_control_characters("\n".join(lines)))


def print_comparison(result: Metrics) -> None:
    """Print the `result` of `evaluate`."""
    print(f"Scored on {result['images']['scored']:,} images. In brackets: 95% intervals, over patients.")
    print_table(tables.build_comparison_table(result["runs"]))
    for run in result["runs"]:
        lines = [f"{run['run']}: {' '.join(build_verdict(run))}"]
        if run["shift"]:
            lines.append(format_shift(run["shift"]))
        print(escape_control_characters("\n".join(lines)))
        for table in tables.build_subgroup_tables(run):
            print_table(table)
