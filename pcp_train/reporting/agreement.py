"""The agreement between readers as text, for both the terminal and the report."""

from pcp_priors.text import escape_control_characters, format_count
from pcp_train.reporting.tables import Metrics, TextTable, format_estimate, format_score, print_table

AGREEMENT_NOTE = (
    "Cohen's kappa is 1 for perfect agreement and 0 for chance, and undefined (-) if both readers always "
    "gave the same one answer. In brackets: 95% intervals, over images. Where readers disagree, the model "
    "learns their mean as a soft label."
)


def build_agreement_tables(metrics: Metrics, separator: str) -> dict[str, TextTable]:
    """Return a table by title for each pair of readers in `metrics`. `separator` precedes each interval."""
    tables = {}
    for pair in metrics.get("reader_agreement", ()):
        rows = [
            [
                concept_id,
                f"{scores['annotated']:,}",
                format_score(scores["agreement"]),
                format_estimate(scores, "kappa", separator),
            ]
            for concept_id, scores in pair["by_concept"].items()
        ]
        title = f"Agreement of {' and '.join(pair['readers'])}, on {format_count(pair['images'], 'example')}"
        tables[title] = [["concept", "images", "agreement", "Cohen's kappa"], *rows]
    return tables


def print_agreement(metrics: Metrics) -> None:
    """Print the agreement in `metrics`, if any two readers annotated the same image."""
    tables = build_agreement_tables(metrics, " ")
    for title, table in tables.items():
        print(escape_control_characters(f"{title}:"))
        print_table(table)
    if tables:
        print(AGREEMENT_NOTE)
