"""Commands that train a model."""

import shlex
from pathlib import Path
from typing import Annotated, Any

import typer

import pcp_train
from pcp_priors.console import Force, handle_cli_errors
from pcp_priors.layout_options import add_layout_options
from pcp_priors.text import escape_control_characters
from pcp_train.cli.evaluation import SubgroupColumns
from pcp_train.cli.options import (
    Data,
    Examples,
    Priors,
    SkipUnreadable,
    add_settings_options,
)
from pcp_train.cli.progress import show_progress
from pcp_train.cluster import get_cluster_info
lazy from pcp_train.reporting.noise_summary import print_noise_summary
lazy from pcp_train.reporting.summary import print_summary
lazy from pcp_train.workflows.demo import get_demo_directory


@handle_cli_errors()
@add_settings_options()
@add_layout_options()
def run(
    data: Data,
    priors: Priors,
    out: Annotated[Path, typer.Option(help="The run directory to write.")],
    choices: dict[str, Any],
    examples: Examples = None,
    folds: Annotated[
        int | None,
        typer.Option(help="Cross-validate in this many folds, then train on all rows. For small data sets."),
    ] = None,
    by: SubgroupColumns = None,
    embed_images: Annotated[
        bool, typer.Option("--embed-images", help="Put thumbnails of patients' images inside the report.")
    ] = False,
    layout: Any = None,
    skip_unreadable: SkipUnreadable = False,
    force: Force = False,
) -> None:
    """Train from images, labels and a prior table, and score the test split."""
    settings = pcp_train.choose_settings(**choices)
    with show_progress() as progress:
        result = pcp_train.run(
            data,
            priors,
            out,
            settings,
            examples=examples or (),
            folds=folds,
            by=by or (),
            embed_images=embed_images,
            layout=layout,
            skip_unreadable=skip_unreadable,
            force=force,
            progress=progress,
        )
    _print_run(result)


@handle_cli_errors()
def demo(
    out: Annotated[
        Path | None, typer.Option(help="The run directory to write. Default: one in the cache.")
    ] = None,
    force: Force = False,
) -> None:
    """Try the whole job on a small synthetic data set."""
    with show_progress() as progress:
        result = pcp_train.demo(out, force=force, progress=progress)
    _print_run(result.run)
    print(
        escape_control_characters(
            "\nThis data is synthetic: generated shapes, which say nothing of how real images will score.\n"
            f"Its manifest.csv and priors.csv are in {get_demo_directory()}, as examples. For your own "
            f"images:\n\n"
            "  pcp-priors generate --annotations manifest.csv -o priors.csv   # or type one in Excel\n"
            "  pcp-priors validate priors.csv\n"
            "  pcp-train run --data manifest.csv --priors priors.csv --out run\n"
            "  pcp-train predict run new-images/ -o predictions.csv\n\n"
            "How wrong may that table be? A small study of it, as `pcp-train noise` makes:"
        )
    )
    print_noise_summary(result.noise)
    command = shlex.join(["pcp-train", "review", str(result.run.folder)])
    print(
        escape_control_characters(
            f"\nTo browse this run and annotate its images in the browser:\n\n  {command}"
        )
    )


def _print_run(result: pcp_train.Run) -> None:
    if get_cluster_info().rank == 0:
        print_summary(result.metrics)
        print(
            escape_control_characters(
                f"Run directory: {result.folder}\nReport: {result.folder / 'report.html'}"
            )
        )
