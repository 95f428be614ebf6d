"""The options that several `pcp-train` commands share."""

from collections.abc import Callable
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from pcp_priors.console import Command, expand_parameter, handle_cli_errors
from pcp_priors.io.resources import resolve_table_path
from pcp_train.data import FORMS, check_data_exists
from pcp_train.settings import (
    CLASSIFIERS,
    FINETUNING_DEFAULTS,
    METHODS,
    PRESETS,
    RESNET_DEFAULTS,
    Precision,
    Settings,
)
from pcp_train.storage.config import read_config


def _make_early_check(check: Callable[[Path], object]) -> Callable[[Path], Path]:
    """Return an option callback that runs `check` before torch and pandas are imported."""

    @handle_cli_errors()
    def check_path(path: Path) -> Path:
        check(path)
        return path

    return check_path


Data = Annotated[
    Path, typer.Option(help=f"The images: {FORMS}.", callback=_make_early_check(check_data_exists))
]
Device = Annotated[str, typer.Option(help="auto, cpu, cuda, cuda:N or mps.")]
SkipUnreadable = Annotated[
    bool,
    typer.Option("--skip-unreadable", help="List missing and damaged images, and continue without them."),
]
Priors = Annotated[
    Path,
    typer.Option(
        help="A prior table's file, or a built-in table's name.",
        callback=_make_early_check(lambda table: resolve_table_path(table, ".csv")),
    ),
]
RunDirectory = Annotated[
    Path, typer.Argument(help="A run directory.", callback=_make_early_check(read_config))
]
Examples = Annotated[
    list[Path] | None, typer.Option(help="A sheet of annotated images, as `suggest` writes; may be repeated.")
]

# Each setting's type and help. One that is not given falls back on the preset, and only then on its default.
SETTINGS: frozendict[str, tuple[Any, str]] = frozendict(
    preset=(str, f"A data set's settings: {', '.join(PRESETS)}."),
    method=(
        StrEnum("Method", {name: name for name in METHODS}),
        "How concepts are learned; paper with --finetune. supervised and black-box are baselines.",
    ),
    classifier=(
        StrEnum("Classifier", {name: name for name in CLASSIFIERS}),
        "How concepts give a class: all at once, or by questions.",
    ),
    backbone=(
        str,
        f"A timm or transformers model's name or directory; {RESNET_DEFAULTS['backbone']} for other methods "
        f"than contrast.",
    ),
    image_size=(
        int,
        f"The backbone's input size in pixels; {RESNET_DEFAULTS['image_size']} for other methods than "
        f"contrast.",
    ),
    crop=(float, "The central fraction of each side to keep."),
    finetune=(bool, "Train the backbone too. The same command resumes it."),
    any_way_up=(bool, "Let fine-tuning rotate and mirror the images."),
    epochs=(int, "Passes over the training images, for methods other than contrast."),
    batch_size=(
        int,
        f"Images in a step, over all processes; {FINETUNING_DEFAULTS['batch_size']} with --finetune.",
    ),
    kl_weight=(float, "For --method paper: the weight of Eq. 8; 0 turns it off."),
    entropy_weight=(float, "For --method paper: the weight of Eq. 9; 0 turns it off."),
    confidence=(float, "The class probability at which V-IP stops querying."),
    sensitivity=(float, "Set one class's threshold to reach this sensitivity on validation labels."),
    positive=(str, "The class that --sensitivity refers to, if not the rarest."),
    seed=(int, "Seeds training. The split does not depend on it."),
    device=(str, "auto, cpu, cuda, cuda:N or mps."),
    precision=(Precision, "auto is bf16 where that is fast."),
)


def add_settings_options(*names: str) -> Callable[[Command], Command]:
    """Replace a command's `choices` parameter with an option for each setting in `names`, or for all."""
    return expand_parameter("choices", {name: _build_annotation(name) for name in names or SETTINGS}, dict)


def _build_annotation(name: str) -> Any:
    value_type, help_text = SETTINGS[name]
    default = getattr(Settings, name)
    if default is not None and value_type is not bool:
        help_text += f" Default: {default}."
    return Annotated[value_type | None, typer.Option(f"--{name.replace('_', '-')}", help=help_text)]
