"""Commands that apply a run to images."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

import pcp_train
from pcp_priors import InputError
from pcp_priors.console import Force, handle_cli_errors
from pcp_priors.layout_options import add_layout_options
from pcp_priors.text import escape_control_characters, format_count
from pcp_train.cli.options import Device, RunDirectory
from pcp_train.cli.progress import show_progress
lazy from pcp_train.images.loading import format_image_errors
lazy from pcp_train.reporting.explanation import print_explanation

AllowOod = Annotated[
    bool, typer.Option("--allow-ood", help="Also answer for an image that is unlike the training images.")
]


@handle_cli_errors()
@add_layout_options("image_column", "image_root")
def predict(
    run: RunDirectory,
    images: Annotated[list[Path], typer.Argument(help="Image files, directories of them, or manifests.")],
    out: Annotated[Path, typer.Option("--out", "-o", help="The CSV file to write.")],
    allow_ood: AllowOod = False,
    device: Device = "auto",
    layout: Any = None,
    force: Force = False,
) -> None:
    """Predict the concepts and the class of new images."""
    with show_progress() as progress:
        result = pcp_train.predict(
            run,
            images,
            out,
            allow_ood=allow_ood,
            layout=layout,
            device=device,
            force=force,
            progress=progress,
        )
    rows = result.rows
    answered_count = int(rows["label"].count())
    print(escape_control_characters(f"Wrote {out}: predictions for {format_count(answered_count, 'image')}."))
    if abstained_count := int(rows.iloc[:, -1].count()) - answered_count:
        print(
            f"No diagnosis for {format_count(abstained_count, 'image')} unlike the training images: see the "
            "column out_of_distribution. --allow-ood answers anyway."
        )
    if result.unreadable:
        raise InputError(f"{format_image_errors(result.unreadable)}\nSuch rows of {out} have no answers.")


@handle_cli_errors()
def explain(
    run: RunDirectory,
    image: Annotated[Path, typer.Argument(help="An image file.")],
    corrections: Annotated[
        list[str] | None,
        typer.Option(
            "--set",
            metavar="NAME=ANSWER",
            help="Correct a concept (ID=yes, ID=no) or a group (GROUP=ANSWER); may be repeated.",
        ),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print every concept as JSON.")] = False,
    out: Annotated[
        Path | None,
        typer.Option(
            "--out", "-o", help="Draw the explanation and its concept maps to a .png, .svg or .pdf file."
        ),
    ] = None,
    allow_ood: AllowOod = False,
    device: Device = "auto",
    force: Force = False,
) -> None:
    """Show why an image got its class, and what correcting a concept changes."""
    answers: dict[str, str] = {}
    for correction in corrections or ():
        name, separator, answer = correction.rpartition("=")
        if not separator:
            raise InputError(f'--set "{correction}": write ID=yes, ID=no or GROUP=ANSWER.')
        if answers.setdefault(name, answer) != answer:
            raise InputError(f'--set gives "{name}" two answers. Keep one of them.')
    explanation = pcp_train.explain(
        run, image, answers, picture=out, allow_ood=allow_ood, device=device, force=force
    )
    if as_json:
        print(json.dumps(explanation.to_dict()))
    else:
        print_explanation(explanation)
