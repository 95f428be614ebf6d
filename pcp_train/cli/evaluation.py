"""Commands: `evaluate`."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

import pcp_train
from pcp_priors.console import handle_cli_errors
from pcp_priors.layout_options import add_layout_options
from pcp_train.cli.options import Data, Device, SkipUnreadable
from pcp_train.cli.progress import show_progress
lazy from pcp_train.reporting.summary import print_comparison

SubgroupColumns = Annotated[
    list[str] | None,
    typer.Option(
        "--by", metavar="COLUMN", help="Also score each value of this column, such as site. Repeatable."
    ),
]


@handle_cli_errors()
@add_layout_options()
def evaluate(
    runs: Annotated[list[Path], typer.Argument(help="Run directories.")],
    data: Data,
    concepts: Annotated[
        Path | None,
        typer.Option(help="A concept file whose aliases map this data's names to the runs' names."),
    ] = None,
    by: SubgroupColumns = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print every score as JSON.")] = False,
    device: Device = "auto",
    layout: Any = None,
    skip_unreadable: SkipUnreadable = False,
) -> None:
    """Score runs side by side on other data, with 95% intervals."""
    with show_progress() as progress:
        result = pcp_train.evaluate(
            runs,
            data,
            layout=layout,
            concepts=concepts,
            by=by,
            device=device,
            skip_unreadable=skip_unreadable,
            progress=progress,
        )
    if as_json:
        print(json.dumps(result))
    else:
        print_comparison(result)
