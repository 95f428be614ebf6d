"""Heat maps of one table or of the difference between two, in the terminal or as a figure."""

import math
import textwrap
from dataclasses import dataclass
from itertools import batched
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
lazy from matplotlib.figure import Figure
lazy from rich.cells import cell_len
lazy from rich.console import Console
lazy from rich.table import Table
lazy from rich.text import Text

from pcp_priors.errors import InputError
from pcp_priors.io.figures import save_figure
from pcp_priors.io.files import PathLike
from pcp_priors.provenance import AveragedProvenance, LiteratureProvenance
from pcp_priors.table import DISPUTE_THRESHOLD, PriorTable, disputes, get_cell_intervals
from pcp_priors.table_io import ConceptSource, TableSource, get_table_name, read_table
from pcp_priors.text import (
    escape_control_characters,
    find_missing_names,
    format_count,
    format_names,
    truncate_text,
)
from pcp_priors.validation.identifiability import compute_identifiability

CELL_WIDTH_INCHES = 1.0
CELL_HEIGHT_INCHES = 0.36
# Beyond these, a figure's cells shrink and omit their numbers.
MAX_LABELED_CLASSES = 20
MAX_LABELED_CONCEPTS = 80
MAX_TERMINAL_CELLS = 10_000
WHITE = np.array([247, 251, 255])
BLUE = np.array([8, 69, 148])
RED = np.array([165, 15, 21])
EDITED_MARK = "*"
DISPUTED_MARK = "?"


@dataclass(frozen=True, eq=False)
class HeatMapGrid:
    """The content of a heat map. The arrays have shape (n_classes, n_concepts)."""

    title: str
    classes: tuple[str, ...]
    ids: tuple[str, ...]
    values: NDArray[np.float64]
    ends: tuple[NDArray[np.float64], NDArray[np.float64]]  # each cell's interval, or its two tables' values
    marks: NDArray[np.str_]
    legend: tuple[str, ...]
    is_difference: bool = False
    identifiability: tuple[str, ...] = ()  # lines that follow the legend

    def format_cell(self, label: int, concept: int) -> tuple[str, str]:
        """Return the marked value and the interval of the cell at the indices `label` and `concept`."""
        value = self.values[label, concept]
        low, high = (end[label, concept] for end in self.ends)
        if self.is_difference:
            return f"{value:+z.2f}{self.marks[label, concept]}", f"{low:.2f} to {high:.2f}"
        return f"{value:.2f}{self.marks[label, concept]}", "" if np.isnan(low) else f"{low:.2f}-{high:.2f}"


def plot_heat_map(grid: HeatMapGrid) -> Figure:
    """Return `grid` as a matplotlib figure."""
    classes, concepts = grid.values.shape
    width = CELL_WIDTH_INCHES * min(classes, MAX_LABELED_CLASSES)
    height = CELL_HEIGHT_INCHES * min(concepts, MAX_LABELED_CONCEPTS)
    figure = Figure(figsize=(width, height))
    axes = figure.add_axes((0, 0, 1, 1))
    colormap, lowest = ("RdBu", -1) if grid.is_difference else ("Blues", 0)
    image = axes.imshow(grid.values.T, colormap, vmin=lowest, vmax=1, aspect="auto", interpolation="nearest")
    colorbar_height = min(1, 2.5 / height)
    figure.colorbar(
        image, figure.add_axes((1 + 0.15 / width, 1 - colorbar_height, 0.15 / width, colorbar_height))
    )

    columns = range(0, classes, math.ceil(classes / MAX_LABELED_CLASSES))
    rows = range(0, concepts, math.ceil(concepts / MAX_LABELED_CONCEPTS))
    axes.set_xticks(columns, [textwrap.fill(truncate_text(grid.classes[index]), 13) for index in columns])
    axes.set_yticks(rows, [truncate_text(grid.ids[index]) for index in rows])
    axes.tick_params(length=0, labeltop=True, labelbottom=False)
    axes.set_title(escape_control_characters(grid.title), pad=12, fontweight="bold")
    if classes <= MAX_LABELED_CLASSES and concepts <= MAX_LABELED_CONCEPTS:
        groups = [id.rpartition(":")[0] for id in grid.ids]
        edges = [index - 0.5 for index in range(1, concepts) if groups[index] != groups[index - 1]]
        axes.hlines(edges, -0.5, classes - 0.5, color="0.3", linewidth=0.6)
        for (label, concept), value in np.ndenumerate(grid.values):
            value_text, interval_text = grid.format_cell(label, concept)
            text_color = "white" if abs(value) > 0.6 else "black"
            axes.text(
                label,
                concept - 0.14 * bool(interval_text),
                value_text,
                color=text_color,
                ha="center",
                va="center",
            )
            axes.text(
                label, concept + 0.27, interval_text, color=text_color, ha="center", va="center", fontsize=6
            )
    legend = "\n".join(
        textwrap.fill(truncate_text(line, 300), max(70, int(width * 16)))
        for line in grid.legend[:12] + grid.identifiability
    )
    axes.annotate(
        legend, (0, 0), (0, -8), xycoords="axes fraction", textcoords="offset points", va="top", fontsize=8
    )
    return figure


def print_heat_map(grid: HeatMapGrid) -> None:
    """Print `grid`. Classes that exceed the terminal's width continue in further blocks."""
    if grid.values.size > MAX_TERMINAL_CELLS:
        raise InputError(
            f"A terminal shows {MAX_TERMINAL_CELLS:,} cells at most. Add -o FILE.png to draw this table."
        )
    console = Console()
    cells = [
        [_render_cell(grid, row, index) for index in range(len(grid.ids))] for row in range(len(grid.classes))
    ]
    ids = [*map(escape_control_characters, grid.ids)]
    id_width = min(max(map(cell_len, ids)), console.width // 2)
    width = max(
        *(cell.cell_len for row in cells for cell in row), *(min(cell_len(c), 16) for c in grid.classes)
    )
    console.print(Text(escape_control_characters(grid.title), "bold"), soft_wrap=True)
    for block in batched(range(len(cells)), max(1, (console.width - id_width) // (width + 1)), strict=False):
        table = Table(box=None, padding=(0, 0, 0, 1), pad_edge=False)
        table.add_column(width=id_width, overflow="fold")
        for row in block:
            table.add_column(Text(escape_control_characters(grid.classes[row])), width=width, overflow="fold")
        for index, id in enumerate(ids):
            table.add_row(Text(id), *(cells[row][index] for row in block))
        console.print(table, "")
    console.print(
        Text(escape_control_characters("\n".join(grid.legend + grid.identifiability))), soft_wrap=True
    )


def _render_cell(grid: HeatMapGrid, label: int, concept: int) -> Text:
    value = grid.values[label, concept]
    value_text, interval_text = grid.format_cell(label, concept)
    red, green, blue = (WHITE + abs(value) * ((RED if value < 0 else BLUE) - WHITE)).astype(int)
    style = f"{'#ffffff' if abs(value) > 0.6 else '#000000'} on rgb({red},{green},{blue})"
    return Text.assemble(
        (f" {value_text:<{5 + grid.is_difference}}", style), (f" {interval_text}".rstrip(), "dim")
    )


class HeatMap(HeatMapGrid):
    """A heat map that can be printed or saved."""

    def print(self) -> None:
        print_heat_map(self)

    def save(self, picture: PathLike, *, force: bool = False) -> None:
        """Write the figure to the .png, .svg or .pdf file `picture`, overwriting only if `force`."""
        save_figure(lambda: plot_heat_map(self), Path(picture), force)


def heat_map(table: TableSource, other: TableSource | None = None, concepts: ConceptSource = None) -> HeatMap:
    """Build the heat map of a table, or of the difference between two.

    Args:
        table: A path, a built-in name, a data frame or a `PriorTable`.
        other: A second table. The map then shows `other` minus `table` in their common cells.
        concepts: A concept file to use instead of each table's own.
    """
    first = read_table(table, concepts)
    name = get_table_name(table)
    if other is None:
        return _build_table_map(first, name)
    other_name = "the other" if get_table_name(other) == name else get_table_name(other)
    return _build_difference_map(first, read_table(other, concepts), name, other_name)


def _build_table_map(table: PriorTable, name: str) -> HeatMap:
    marks = _mark_edited_cells(table)
    legend = []
    if table.provenance:
        span = "its 95% interval"
        if isinstance(table.provenance, AveragedProvenance):
            span = "the range of opinions"
        elif isinstance(table.provenance, LiteratureProvenance):
            span += ", or its reported range"
        legend += [table.provenance.summary, f"With each value: {span}."]
    if edited := int((marks == EDITED_MARK).sum()):
        legend.append(f"{EDITED_MARK} edited since the table was made ({format_count(edited, 'cell')}).")
    rows, columns = (
        {name: index for index, name in enumerate(names)} for names in (table.classes, table.ids)
    )
    if disputed_cells := disputes(table):
        for dispute in disputed_cells:
            marks[rows[dispute.label], columns[dispute.id]] = DISPUTED_MARK
        cell_count = format_count(len(disputed_cells), "cell")
        legend.append(f"{DISPUTED_MARK} opinions differ by {DISPUTE_THRESHOLD} or more ({cell_count}).")
    legend += filter(None, [table.vocabulary.caveat])
    legend += [f"Note on {concept.id}: {concept.notes}" for concept in table.concepts if concept.notes]
    legend += [f"Source of {concept.id}: {concept.source}" for concept in table.concepts if concept.source]
    summary = tuple(compute_identifiability(table).format_lines())
    title = f"{name}: share of each class's images that show the concept"
    return HeatMap(
        title,
        table.classes,
        table.ids,
        table.priors,
        get_cell_intervals(table),
        marks,
        tuple(legend),
        identifiability=summary,
    )


def _build_difference_map(
    first: PriorTable, second: PriorTable, first_name: str, second_name: str
) -> HeatMap:
    classes = find_missing_names(first.classes, find_missing_names(first.classes, second.classes))
    ids = find_missing_names(first.ids, find_missing_names(first.ids, second.ids))
    if not (classes and ids):
        raise InputError(
            f"{first_name} and {second_name} have no {'concept' if classes else 'class'} in common. "
            "Give them the same names to compare them."
        )
    before = first.reorder(classes, ids)
    after = second.reorder(classes, ids)
    change = after.priors - before.priors
    label, concept = np.unravel_index(np.abs(change).argmax(), change.shape)
    largest = f' Largest: {change[label, concept]:+.2f}, "{ids[concept]}" in "{classes[label]}".'
    legend = [
        f"Mean absolute difference over {format_count(change.size, 'cell')}: {np.abs(change).mean():.3f}."
        + (largest if change.any() else "")
    ]
    for name, table in (first_name, first), (second_name, second):
        if table.provenance:
            legend.append(f"{name}: {table.provenance.summary}")
        if unshared_names := find_missing_names(table.classes, classes) + find_missing_names(table.ids, ids):
            legend.append(f"Only in {name}: {format_names(unshared_names, 8)}.")
    marks = np.maximum(_mark_edited_cells(before) == EDITED_MARK, _mark_edited_cells(after) == EDITED_MARK)
    if marks.any():
        legend.append(f"{EDITED_MARK} edited since its table was made.")
    title = f"Change from {first_name} to {second_name}"
    ends = before.priors, after.priors
    return HeatMap(
        title, before.classes, before.ids, change, ends, np.where(marks, EDITED_MARK, ""), (*legend,), True
    )


def _mark_edited_cells(table: PriorTable) -> NDArray[np.str_]:
    return np.where(table.edited & (table.provenance is not None), EDITED_MARK, "")
