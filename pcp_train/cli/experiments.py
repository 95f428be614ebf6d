"""Commands: `noise` and `reproduce`."""

from pathlib import Path
from typing import Annotated, Any

import typer

import pcp_train
from pcp_priors.console import Force, handle_cli_errors
from pcp_priors.layout_options import add_layout_options
from pcp_priors.text import escape_control_characters
from pcp_train.cli.options import (
    SETTINGS,
    Data,
    Examples,
    Priors,
    SkipUnreadable,
    add_settings_options,
)
from pcp_train.cli.progress import show_progress
from pcp_train.cluster import get_cluster_info
lazy from pcp_priors.perturbation import KINDS
lazy from pcp_train.reporting.noise_summary import print_noise_summary
lazy from pcp_train.workflows.noise import LEVELS


@handle_cli_errors()
@add_settings_options(*(name for name in SETTINGS if name not in ("finetune", "any_way_up")))
@add_layout_options()
def noise(
    data: Data,
    priors: Priors,
    out: Annotated[Path, typer.Option(help="The directory for noise.csv, cells.csv and report.html.")],
    choices: dict[str, Any],
    kind: Annotated[
        list[str] | None,
        typer.Option(help="A kind of error, as for `perturb`; may be repeated. Default: all."),
    ] = None,
    level: Annotated[
        list[float] | None, typer.Option(help="From 0 to 1; may be repeated. Default: 0.1, 0.2, 0.4, 0.7, 1.")
    ] = None,
    seeds: Annotated[int, typer.Option(help="The number of seeds for each kind and level.")] = 3,
    draws: Annotated[
        int, typer.Option(help="The number of tables to draw from the cells' own uncertainty.")
    ] = 20,
    compare: Annotated[
        list[Path] | None, typer.Option(help="A table to put on the plot; may be repeated.")
    ] = None,
    eval_data: Annotated[
        Path | None, typer.Option(help="Annotated data to score on, in place of the test split.")
    ] = None,
    examples: Examples = None,
    layout: Any = None,
    skip_unreadable: SkipUnreadable = False,
    force: Force = False,
) -> None:
    """Measure how much error in the priors the model tolerates, by refitting on perturbed tables."""
    with show_progress() as progress:
        result = pcp_train.noise(
            data,
            priors,
            out,
            pcp_train.choose_settings(**choices),
            kinds=kind or KINDS,
            levels=level or LEVELS,
            seeds=seeds,
            draws=draws,
            compare=compare or (),
            eval_data=eval_data,
            examples=examples or (),
            layout=layout,
            skip_unreadable=skip_unreadable,
            force=force,
            progress=progress,
        )
    print_noise_summary(result)


@handle_cli_errors()
@add_settings_options(
    "preset",
    "backbone",
    "image_size",
    "crop",
    "finetune",
    "epochs",
    "batch_size",
    "seed",
    "device",
    "precision",
)
@add_layout_options()
def reproduce(
    data: Data,
    out: Annotated[Path, typer.Option(help="The directory for results.csv and results.md.")],
    choices: dict[str, Any],
    priors: Annotated[Path | None, typer.Option(help="A table. Default: the preset's built-in one.")] = None,
    row: Annotated[
        list[str] | None, typer.Option(help="A row to fit, such as pcp-vip; may be repeated. Default: all.")
    ] = None,
    seeds: Annotated[int, typer.Option(help="The number of seeds for each row.")] = 3,
    zero_shot: Annotated[
        list[str] | None,
        typer.Option(help="A vision-language model's hub name or directory; may be repeated."),
    ] = None,
    trust_remote_code: Annotated[
        bool, typer.Option("--trust-remote-code", help="Let such a model run the code that it comes with.")
    ] = False,
    layout: Any = None,
    skip_unreadable: SkipUnreadable = False,
    force: Force = False,
) -> None:
    """Fit a data set's rows of the paper's two tables, beside the paper's figures. Needs --preset."""
    settings = pcp_train.choose_settings(**choices, method="paper")
    with show_progress() as progress:
        result = pcp_train.reproduce(
            data,
            settings,
            out,
            priors=priors,
            rows=row or (),
            seeds=seeds,
            zero_shot_models=zero_shot or (),
            trust_remote_code=trust_remote_code,
            layout=layout,
            skip_unreadable=skip_unreadable,
            force=force,
            progress=progress,
        )
    if get_cluster_info().rank == 0:
        print(escape_control_characters(f"{result.markdown}\nWrote results.csv and results.md in {out}."))
