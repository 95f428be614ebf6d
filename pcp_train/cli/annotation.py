"""Commands: `suggest`."""

from pathlib import Path
from typing import Annotated
lazy import shlex

import typer

import pcp_train
from pcp_priors.console import Force, handle_cli_errors
from pcp_priors.text import escape_control_characters, format_count
from pcp_train.cli.options import Device, RunDirectory
from pcp_train.cli.progress import show_progress
lazy from pcp_train.workflows.suggest import is_workbook_path

WORKBOOK_NOTICE = (
    "It holds patients' images, with any text that is burned into them: share it only as you would share "
    "them. It holds no diagnosis, prediction or file name, and its rows are in a random order."
)


@handle_cli_errors()
def suggest(
    run: RunDirectory,
    count: Annotated[int, typer.Option(help="How many images to list.")],
    out: Annotated[
        Path,
        typer.Option("--out", "-o", help="A CSV sheet, or a blinded .xlsx workbook with the pictures."),
    ],
    held_out: Annotated[
        bool, typer.Option("--held-out", help="Draw test images at random, for `evaluate --data`.")
    ] = False,
    examples: Annotated[
        list[Path] | None, typer.Option(help="Annotated images to leave out, in addition to the run's own.")
    ] = None,
    data: Annotated[Path | None, typer.Option(help="The run's data, if it has moved.")] = None,
    image_root: Annotated[
        Path | None, typer.Option(help="The directory of the run's images, if they have moved.")
    ] = None,
    device: Device = "auto",
    force: Force = False,
) -> None:
    """List the most informative training images to annotate, as a sheet for `run --examples`."""
    with show_progress() as progress:
        suggestions = pcp_train.suggest(
            run,
            count,
            out,
            held_out=held_out,
            examples=examples or (),
            data=data,
            image_root=image_root,
            device=device,
            force=force,
            progress=progress,
        )
    images = format_count(len(suggestions.rows), "random test image" if held_out else "training image")
    if len(suggestions.rows) < count:
        images += " (there are no more)"
    if is_workbook_path(out):
        lines = [f"Wrote {out}: {images}.", WORKBOOK_NOTICE]
    else:
        order = "" if held_out else ", the most informative first"
        lines = [f"Wrote {out}: {images}{order}. Any cell may stay empty. The columns take:"]
        lines += [f"  {column}: {', '.join(answers)}" for column, answers in suggestions.answers.items()]
    if held_out:
        command = shlex.join(["pcp-train", "evaluate", str(run), "--data", str(out)])
        lines.append(f"When it is filled in, score the run on it: {command}")
    else:
        option = shlex.join(["--examples", str(out)])
        lines.append(f"When it is filled in, repeat the run, adding {option} to any examples that it had.")
    print(escape_control_characters("\n".join(lines)))
