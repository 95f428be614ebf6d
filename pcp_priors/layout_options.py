"""The command-line options that describe a manifest's columns: one for each field of `Layout`."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from pcp_priors.console import Command, expand_parameter
lazy from pcp_priors.manifest import Layout

LAYOUT_OPTIONS: frozendict[str, Any] = frozendict(
    image_column=Annotated[
        str | None, typer.Option(help="The column of image paths, if it is not detected.")
    ],
    label_column=Annotated[str | None, typer.Option(help="The column of classes, if it is not detected.")],
    image_root=Annotated[
        Path | None, typer.Option(help="The directory that image paths start from, if it is not the sheet's.")
    ],
    patient_columns=Annotated[
        list[str] | None,
        typer.Option(
            "--patient-column",
            metavar="NAME",
            help='Keep rows with one value in this column in one split. Repeatable. "none" disables it.',
        ),
    ],
    split_column=Annotated[
        str | None, typer.Option(metavar="NAME", help='The column of train, val and test, or "none".')
    ],
    subtype_column=Annotated[
        str | None,
        typer.Option(metavar="NAME", help="The column of a finer label, such as histology or grade."),
    ],
    ignore_columns=Annotated[
        list[str] | None,
        typer.Option(
            "--ignore-column", metavar="NAME", help="Never read this column as an annotation. Repeatable."
        ),
    ],
    missing_values=Annotated[
        list[str] | None,
        typer.Option(
            "--missing-value",
            metavar="TEXT",
            help='An answer that means "not annotated", such as -1. Repeatable.',
        ),
    ],
    skip_unknown_classes=Annotated[
        bool | None,
        typer.Option(
            "--skip-unknown-classes", help="Leave out rows whose label is not a class of the table."
        ),
    ],
)


def add_layout_options(*names: str) -> Callable[[Command], Command]:
    """Replace a command's `layout` parameter with the options in `names`, or with all layout options.

    The command receives a `Layout`, or None if no option was given.
    """

    def build_layout(values: dict[str, Any]) -> Layout | None:
        return Layout(**values) if values else None

    return expand_parameter(
        "layout", {name: LAYOUT_OPTIONS[name] for name in names or LAYOUT_OPTIONS}, build_layout
    )
