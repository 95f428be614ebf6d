"""Commands: `export`."""

from pathlib import Path
from typing import Annotated

import typer

import pcp_train
from pcp_priors.console import Force, handle_cli_errors
from pcp_priors.text import escape_control_characters
from pcp_train.cli.options import RunDirectory
from pcp_train.cli.progress import show_progress


@handle_cli_errors()
def export(
    run: RunDirectory,
    out: Annotated[Path, typer.Option("--out", "-o", help="The .onnx file to write.")],
    force: Force = False,
) -> None:
    """Write a run as one ONNX file, from pixels to probabilities, and verify it against the run."""
    with show_progress() as progress:
        exported = pcp_train.export(run, out, force=force, progress=progress)
    size = exported.metadata["preprocessing"]["size"]
    lines = [
        f"Wrote {out} ({out.stat().st_size / 10**6:,.1f} MB). On {exported.image_count} images, it differs "
        f"from the run by at most {exported.max_difference:.1e}.",
        f'Input: "image", uint8, (batch, {size}, {size}, 3).',
        'Outputs: "class_probabilities", "concept_probabilities" and "ood_score".',
        'The metadata key "pcp" has the names, thresholds, answer rules and resize recipe, as JSON.',
    ]
    print(escape_control_characters("\n".join(lines)))
