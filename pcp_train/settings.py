"""A run's settings, and the registries of methods, classifiers and presets. This module imports no torch."""

import math
import pkgutil
from dataclasses import asdict, dataclass, fields
from enum import StrEnum, auto
from numbers import Integral, Real
from os import PathLike, fspath
from typing import Any, Literal, Self, get_args

from pcp_priors.errors import InputError
from pcp_priors.text import format_names, format_spelling_hint, normalize_name


@dataclass(frozen=True, kw_only=True)
class ComponentSpec:
    """What the toolkit must know about a method or a classifier without importing it."""

    class_path: str  # "module:Class"
    hyperparameters: tuple[str, ...] = ()  # the optional fields of `Settings` that it reads

    def load_class(self) -> Any:
        """Import and return the class that implements it."""
        return pkgutil.resolve_name(self.class_path)


@dataclass(frozen=True, kw_only=True)
class MethodSpec(ComponentSpec):
    """A concept-learning method: a subclass of `methods.base.ConceptPredictor`."""

    defaults: frozendict[str, Any] = frozendict()  # overrides of the `Settings` defaults
    predicts_concepts: bool = True  # False: it outputs class probabilities
    uses_priors: bool = False
    supervision: Literal["none", "examples", "full"] = "none"  # the concept labels that it may train on
    supports_finetuning: bool = False
    center_pooling: bool = False  # features include center-weighted means


@dataclass(frozen=True, kw_only=True)
class ClassifierSpec(ComponentSpec):
    """A classifier over concepts: a subclass of `classifiers.base.LabelPredictor`."""

    display_name: str
    is_sequential: bool = False  # it queries concepts one at a time


RESNET_DEFAULTS = frozendict(backbone="resnet34", image_size=224)
FINETUNING_DEFAULTS = frozendict(
    method="paper", batch_size=32
)  # activations of 128 images exceed a laptop's RAM
OPTIMIZER_HYPERPARAMETERS = ("epochs", "learning_rate", "batch_size")
FINETUNING_HYPERPARAMETERS = ("any_way_up", "backbone_learning_rate")

METHODS = frozendict(
    {
        "contrast": MethodSpec(
            class_path="pcp_train.methods.contrast:ClassContrastPredictor",
            uses_priors=True,
            supervision="examples",
            center_pooling=True,
        ),
        "paper": MethodSpec(
            class_path="pcp_train.methods.pcp:PriorGuidedConceptPredictor",
            hyperparameters=(
                *OPTIMIZER_HYPERPARAMETERS,
                "hidden_width",
                "kl_weight",
                "entropy_weight",
                "beta",
                "margin",
            ),
            defaults=RESNET_DEFAULTS,
            uses_priors=True,
            supports_finetuning=True,
        ),
        "supervised": MethodSpec(
            class_path="pcp_train.methods.baselines:SupervisedConceptPredictor",
            hyperparameters=(*OPTIMIZER_HYPERPARAMETERS, "hidden_width"),
            defaults=RESNET_DEFAULTS,
            supervision="full",
            supports_finetuning=True,
        ),
        "black-box": MethodSpec(
            class_path="pcp_train.methods.baselines:BlackBoxPredictor",
            hyperparameters=OPTIMIZER_HYPERPARAMETERS,
            defaults=RESNET_DEFAULTS,
            predicts_concepts=False,
            supports_finetuning=True,
        ),
    }
)

CLASSIFIERS = frozendict(
    cbm=ClassifierSpec(class_path="pcp_train.classifiers.linear:LinearLabelPredictor", display_name="a CBM"),
    vip=ClassifierSpec(
        class_path="pcp_train.classifiers.vip:InformationPursuit",
        hyperparameters=("confidence",),
        display_name="V-IP",
        is_sequential=True,
    ),
)
# Follows a method that outputs class probabilities itself.
IDENTITY_CLASSIFIER = ClassifierSpec(
    class_path="pcp_train.classifiers.identity:IdentityLabelPredictor", display_name="no classifier"
)


@dataclass(frozen=True)
class Preset:
    """The settings for one of the paper's data sets."""

    image_settings: frozendict[str, Any]  # facts about the images, for every method
    method_settings: frozendict[str, frozendict[str, Any]]  # by method
    table: str  # the built-in table that `reproduce` uses


_RESNET101 = frozendict(paper=frozendict(backbone="resnet101"))
PRESETS = frozendict(
    wbcatt=Preset(
        frozendict(crop=0.5, any_way_up=True),  # the cell fills the center of the frame
        frozendict(paper=frozendict(backbone="resnet34", image_size=160, entropy_weight=0.03)),
        "wbcatt",
    ),
    ph2=Preset(frozendict(any_way_up=True), _RESNET101, "ph2-paper"),
    ham10000=Preset(frozendict(any_way_up=True), _RESNET101, "ham10000"),
    cxr4=Preset(frozendict(), _RESNET101, "cxr4"),
)

RANGES = frozendict(
    seed=(0, 2**32 - 1),
    image_size=(32, 1024),
    crop=(0.05, 1),
    confidence=(0.5, 1),
    sensitivity=(0.01, 1),
    epochs=(1, math.inf),
    hidden_width=(1, math.inf),
    batch_size=(2, math.inf),
    **dict.fromkeys(["learning_rate", "backbone_learning_rate"], (0, 1)),
    **dict.fromkeys(["kl_weight", "entropy_weight", "beta", "margin"], (0, 1000)),
)


class Precision(StrEnum):
    AUTO = auto()
    BF16 = auto()
    FP32 = auto()


@dataclass(frozen=True, init=False)
class Settings:
    """A run's settings. Each field is a keyword argument, and has the name of its command-line option.

    A given value overrides the preset's, which overrides the method's default.

    Raises:
        InputError: A value is invalid, or changes a setting that the method and the classifier do not read.
    """

    preset: str | None = None
    method: str = "contrast"
    classifier: str = "cbm"
    seed: int = 0
    device: str = "auto"
    precision: Precision = Precision.AUTO
    backbone: str = "vit_small_patch14_dinov2.lvd142m"
    image_size: int = 168
    crop: float = 1.0  # the central fraction of the width and height that the backbone sees
    any_way_up: bool = False  # fine-tuning may rotate and mirror the images
    finetune: bool = False
    confidence: float = 0.99  # the class probability at which V-IP stops querying
    sensitivity: float | None = None  # the target of the decision threshold, on validation labels
    positive: str | None = None  # the class that `sensitivity` refers to; by default the rarest
    # The paper's values.
    epochs: int = 200
    learning_rate: float = 5e-4
    kl_weight: float = 0.3
    entropy_weight: float = 0.01
    # Not given by the paper: see docs/methods.md.
    beta: float = 0.1
    margin: float = 1.0
    hidden_width: int = 128
    batch_size: int = 128
    backbone_learning_rate: float = 3e-5

    def __init__(self, preset: str | None = None, **choices: Any) -> None:
        choices = {name: _convert_value(name, value) for name, value in {"preset": preset, **choices}.items()}
        defaults = _resolve_defaults(choices)
        vars(self).update(defaults | choices)
        self._check_combination()
        self.check_used([name for name, value in choices.items() if value != defaults[name]])

    @property
    def method_spec(self) -> MethodSpec:
        return METHODS[self.method]

    @property
    def classifier_spec(self) -> ClassifierSpec:
        return CLASSIFIERS[self.classifier] if self.method_spec.predicts_concepts else IDENTITY_CLASSIFIER

    @property
    def used_values(self) -> dict[str, Any]:
        """The settings that the method and the classifier read, by name."""
        unused = find_unused_settings(self.method, self.classifier, self.finetune)
        return {name: value for name, value in asdict(self).items() if name not in unused}

    def derive(self, **changes: Any) -> Self:
        """Return a copy with `changes`, in which each setting that is no longer read has its default."""
        values = self.used_values | changes
        unused = find_unused_settings(values["method"], values["classifier"], values["finetune"])
        return type(self)(**{name: value for name, value in values.items() if name not in unused})

    def check_used(self, names: list[str]) -> None:
        """Raise `InputError` if one of the settings in `names` would have no effect."""
        for name in sorted(
            find_unused_settings(self.method, self.classifier, self.finetune).intersection(names)
        ):
            readers = [
                f'{kind}="{key}" (--{kind} {key})'
                for kind, registry in (("method", METHODS), ("classifier", CLASSIFIERS))
                for key, spec in registry.items()
                if name in spec.hyperparameters
            ]
            remedy = " or ".join(readers) or "finetune=True (--finetune)"
            raise InputError(
                f'{_format_parameter(name)} has no effect with method "{self.method}" and classifier '
                f'"{self.classifier}". Remove it, or use {remedy}.'
            )

    def _check_combination(self) -> None:
        if not self.method_spec.predicts_concepts and self.classifier != Settings.classifier:
            raise InputError(
                f'Method "{self.method}" predicts no concepts for a classifier. Remove classifier '
                f"(--classifier)."
            )
        if self.finetune and not self.method_spec.supports_finetuning:
            supported = [name for name, spec in METHODS.items() if spec.supports_finetuning]
            raise InputError(
                f'Method "{self.method}" needs a frozen backbone. With finetune (--finetune), '
                f"choose one of {format_names(supported)}."
            )
        if self.positive is not None and self.sensitivity is None:
            raise InputError(
                "positive (--positive) names the class that sensitivity (--sensitivity) refers to. "
                "Give both, or neither."
            )


def choose_settings(preset: str | None = None, **choices: Any) -> Settings:
    """Build settings as the command line does.

    Args:
        preset: The name of a data set's preset.
        **choices: Fields of `Settings`. None stands for the default.

    Returns:
        The settings. A choice that would have no effect raises `InputError`, even at its default value.
    """
    given = {name: value for name, value in choices.items() if value is not None}
    settings = Settings(preset, **given)
    settings.check_used([*given])
    return settings


def find_unused_settings(method: str, classifier: str, finetune: bool) -> set[str]:
    """Return the settings that have no effect with this `method`, `classifier` and `finetune`."""
    specs = (*METHODS.values(), *CLASSIFIERS.values())
    optional = {name for spec in specs for name in spec.hyperparameters}
    if not finetune:
        optional.update(FINETUNING_HYPERPARAMETERS)
    return optional.difference(METHODS[method].hyperparameters, CLASSIFIERS[classifier].hyperparameters)


def _resolve_defaults(choices: dict[str, Any]) -> dict[str, Any]:
    defaults = {field.name: field.default for field in fields(Settings)}
    if choices.get("finetune"):
        defaults |= FINETUNING_DEFAULTS
    method = choices.get("method", defaults["method"])
    defaults |= METHODS[method].defaults
    if choices["preset"] is not None:
        preset = PRESETS[choices["preset"]]
        defaults |= preset.image_settings | preset.method_settings.get(method, frozendict())
    return defaults


_FIELD_TYPES: frozendict[str, Any] = frozendict({field.name: field.type for field in fields(Settings)})
_CHOICES: frozendict[str, Any] = frozendict(
    preset=PRESETS, method=METHODS, classifier=CLASSIFIERS, precision=[*Precision]
)
_ACCEPTED_TYPES = frozendict(
    {
        int: (Integral, "an integer"),
        float: (Real, "a number"),
        bool: (bool, "True or False"),
        str: (str, "a string"),
    }
)


def _convert_value(name: str, value: Any) -> Any:
    """Return `value` as the type of the field `name`, or raise `InputError`."""
    if name not in _FIELD_TYPES:
        raise InputError(f'Unknown setting "{name}"{format_spelling_hint(name, _FIELD_TYPES)}.')
    field_type, *optional = get_args(_FIELD_TYPES[name]) or [_FIELD_TYPES[name]]
    if value is None and optional:
        return None
    if name in _CHOICES:
        choice = normalize_name(str(value))
        if choice not in _CHOICES[name]:
            raise InputError(f'Unknown {name} "{value}". Choose one of {format_names(_CHOICES[name])}.')
        return field_type(choice)
    if isinstance(value, PathLike):
        value = fspath(value)
    accepted_type, description = _ACCEPTED_TYPES[field_type]
    if not isinstance(value, accepted_type) or (isinstance(value, bool) and field_type is not bool):
        raise InputError(f"{_format_parameter(name)} must be {description}, got {value!r}.")
    value = field_type(value)
    if name in RANGES:
        minimum, maximum = RANGES[name]
        if not minimum <= value <= maximum:
            allowed = f"from {minimum} to {maximum}" if maximum < math.inf else f"{minimum} or more"
            raise InputError(f"{_format_parameter(name)} must be {allowed}, got {value}.")
    return value


def _format_parameter(name: str) -> str:
    return f"{name} (--{name.replace('_', '-')})"
