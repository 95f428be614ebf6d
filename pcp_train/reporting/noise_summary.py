"""A noise study as text tables."""

lazy import pandas as pd

from pcp_priors.text import escape_control_characters
from pcp_train.reporting.tables import TextTable, print_table
lazy from pcp_train.experiments.noise_results import NoiseStudy, get_primary_score

MAX_PRINTED_CELLS = 10


def print_noise_summary(result: NoiseStudy) -> None:
    """Print the tolerances, the most influential cells and the conclusion of `result`."""
    print_table(build_tolerance_table(result))
    print_table(build_cell_table(result, MAX_PRINTED_CELLS))
    if uncertain_cells := build_uncertain_cell_table(result, MAX_PRINTED_CELLS):
        print_table(uncertain_cells)
    print(escape_control_characters(f"{result.conclusion}\nNoise report: {result.folder / 'report.html'}"))


def build_tolerance_table(result: NoiseStudy) -> TextTable:
    """Return, for each kind of noise in `result`, the errors that cost 1 and 5 points."""
    if get_primary_score(result.fits) == "concept_f1":
        headings = "costs 1 point of F1", "costs 5 points"
    else:
        headings = "changes 1% of answers", "changes 5%"
    rows = (
        [str(kind), *(f"over {largest:.3f}" if pd.isna(error) else f"{error:.3f}" for error in errors)]
        for kind, largest, *errors in result.tolerances.itertuples()
    )
    return [["the mean error of a cell that", *headings], *rows]


def build_cell_table(result: NoiseStudy, row_count: int) -> TextTable:
    """Return the `row_count` cells of `result` in which a fixed error changes the most answers."""
    rows = (
        [f"{cell['concept']} in {cell['class']}", f"{cell['prior']:.2f}", f"{cell['images_changed']:.1%}"]
        for cell in result.cells[:row_count].to_dict("records")
    )
    return [["cell", "prior", "images changed"], *rows]


def build_uncertain_cell_table(result: NoiseStudy, row_count: int) -> TextTable:
    """Return up to `row_count` cells of `result` whose own uncertainty changes the most answers, or []."""
    if result.uncertainty.empty:
        return []
    cells = result.cells[result.cells["uncertainty_cost"] > 0].nlargest(row_count, "uncertainty_cost")
    rows = [
        [
            f"{cell['concept']} in {cell['class']}",
            f"{cell['prior']:.2f}",
            f"{cell['low']:.2f} to {cell['high']:.2f}",
            f"{cell['uncertainty_cost']:.1%}",
        ]
        for cell in cells.to_dict("records")
    ]
    return [["uncertain cell", "prior", "interval", "images changed"], *rows] if rows else []
