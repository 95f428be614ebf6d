"""The metadata of an exported model: all that a consumer needs besides the graph."""

import math
from typing import Any

from pcp_priors.text import get_indices
from pcp_train.hierarchy import get_diagnoses
from pcp_train.images.preprocessing import ASPECT_RATIO_TOLERANCE, Preprocessing
from pcp_train.images.raster import MIN_DRAFT_PIXELS
from pcp_train.model import ImageClassifier
from pcp_train.storage.migration import FORMAT_VERSION

METADATA_KEY = "pcp"
RULES = frozendict(
    label="A class whose threshold is not 0 is the label exactly if its probability exceeds that threshold. "
    "Otherwise the label is the most probable of the classes whose threshold is 0.",
    answer="For each variable, multiply the probabilities at concept_indices by weights. If there is one "
    "more answer than concepts, append 1 minus the sum of those probabilities. The largest value's index is "
    "the index in answers.",
    out_of_distribution="If ood_score exceeds ood_threshold, report no label and no answers. If "
    "ood_threshold is null, no image is out of distribution, and ood_score may be NaN.",
    preprocessing=(
        "Decode a JPEG of at least draft_min_pixels at the smallest scale of 1/1 to 1/8 whose sides are at "
        "least draft_size. Apply the EXIF orientation, and convert to 8-bit RGB without alpha; "
        "intensity_range is black and white for deeper images that state no range.",
        "Remove floor(side * (1 - crop) / 2) pixels from both ends of each side.",
        "A side of at least stretch_ratio times the longer side gets the length size, and another "
        "max(1, round(size * side / longer side)). Resize the width and then the height to those lengths, as "
        "PyTorch does for uint8: bicubic (a = -0.5) with antialiasing and 16-bit fixed-point weights.",
        "The model takes outer rows and columns of padding_color for padding. If the first or last pixel "
        "has that color, flip the lowest bit of its red value.",
        "Paste onto a square of padding_color, at (size - length) // 2 rounded down to a multiple of "
        "patch_size.",
    ),
)


def build_onnx_metadata(classifier: ImageClassifier) -> dict[str, Any]:
    """Return the names, thresholds, answer rules and resize recipe of `classifier`, as JSON values."""
    model = classifier.model
    table, sorted_table = model.table, model.sorted_table
    diagnoses = get_diagnoses(table)
    weights = model.concept_predictor.decision_weights[get_indices(table.ids, sorted_table.ids)]
    thresholds = model.class_thresholds[get_indices(diagnoses, get_diagnoses(sorted_table))]
    ood_threshold = float(model.novelty_detector.threshold) if model.novelty_detector else math.inf
    return {
        "format_version": FORMAT_VERSION,
        "method": str(model.settings.method),
        "classes": [*diagnoses],
        "class_thresholds": thresholds.tolist(),
        "concepts": [*table.ids],
        "variables": [
            {
                "name": variable.column,
                "answers": [*table.get_answer_names(variable)],
                "concept_indices": [*variable.members],
                "weights": weights[[*variable.members]].tolist(),
            }
            for variable in table.variables
        ],
        "ood_threshold": ood_threshold if math.isfinite(ood_threshold) else None,
        "preprocessing": _describe_preprocessing(classifier.backbone.preprocessing),
        "rules": dict(RULES),
    }


def _describe_preprocessing(preprocessing: Preprocessing) -> dict[str, Any]:
    record = preprocessing.to_record()
    is_legacy = record.pop("mode") == "legacy"
    return record | {
        "stretch_ratio": 0 if is_legacy else 1 - ASPECT_RATIO_TOLERANCE,
        "draft_min_pixels": 0 if is_legacy else MIN_DRAFT_PIXELS,
        "draft_size": round(2 * preprocessing.size / preprocessing.crop),
    }
