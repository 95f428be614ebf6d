"""A user's corrections of one image's concepts, as an intervention vector. This module imports no torch."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from pcp_priors import InputError, Kind, PriorTable
from pcp_priors.annotations import parse_annotations
from pcp_priors.text import format_names, format_spelling_hint
from pcp_train.outputs import Floats

type Corrections = Mapping[str, bool | str]


def parse_corrections(corrections: Corrections, table: PriorTable) -> Floats:
    """Read corrections as a sheet's cells are read.

    Args:
        corrections: By concept id, whether the image shows it; or by group, the answer that it shows.
        table: The run's table.

    Returns:
        (1, n_concepts): 1 or 0 where a concept is confirmed, otherwise NaN.

    Raises:
        InputError: A name or an answer is unknown, or the corrections contradict each other.
    """
    interventions = np.full((1, len(table.ids)), np.nan)
    for name, answer in corrections.items():
        values = _parse_correction(name, str(answer), table)
        if (interventions + values == 1).any():
            raise InputError(f'The correction "{name}={answer}" contradicts an earlier one. Keep one.')
        interventions = np.fmax(interventions, values)
    for variable in table.variables:
        values = interventions[0, variable.members]
        if np.nansum(values) > 1 or (variable.kind is Kind.EXACTLY_ONE and (values == 0).all()):
            raise InputError(
                f'An image has {variable.kind.replace("_", " ")} "{variable.column}". Give the one that it '
                f"shows: {format_names(table.get_answer_names(variable))}."
            )
    return interventions


def _parse_correction(name: str, answer: str, table: PriorTable) -> Floats:
    parsed = parse_annotations(pd.DataFrame({name: [answer.strip()]}), table.concepts)
    if not parsed.has_column.any():
        choices = [*dict.fromkeys([*(variable.column for variable in table.variables), *table.ids])]
        raise InputError(
            f'Unknown concept or group "{name}"{format_spelling_hint(name, choices)}. '
            f"Choose from {format_names(choices, 60)}."
        )
    if np.isnan(parsed.concept_labels).all():
        variable = next(each for each in table.variables if parsed.has_column[[*each.members]].any())
        is_whole_variable = parsed.has_column[[*variable.members]].all()
        answers = table.get_answer_names(variable) if is_whole_variable else ("yes", "no")
        raise InputError(
            f'Unknown answer "{answer}" for "{name}"{format_spelling_hint(answer, answers)}. '
            f"Choose from {format_names(answers)}."
        )
    return parsed.concept_labels
