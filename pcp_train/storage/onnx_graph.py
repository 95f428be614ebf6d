"""A run as one ONNX graph, from pixels to probabilities."""

import copy
import logging
import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import onnx
import torch
from torch import Tensor, nn

from pcp_priors import InputError
from pcp_priors.text import get_indices
from pcp_train.hierarchy import get_diagnoses
from pcp_train.model import ImageClassifier

INPUT_NAME = "image"
OUTPUT_NAMES = ("class_probabilities", "concept_probabilities", "ood_score")
OPSET_VERSION = 20  # the first with Gelu; ONNX Runtime has it since 1.17
MAX_WEIGHT_BYTES = 2 * 10**9  # a protobuf message is limited to 2 GiB
# Where the exporter records source lines, with their paths.
ANNOTATION_FIELDS = ("metadata_props", "doc_string")


class InferenceModule(nn.Module):
    """The computation of `predict` for `classifier`, in float32 and on tensors only."""

    def __init__(self, classifier: ImageClassifier) -> None:
        super().__init__()
        self.backbone = classifier.backbone
        self.network = classifier.backbone.network
        self.model = copy.deepcopy(classifier.model).float()
        table, sorted_table = self.model.table, self.model.sorted_table
        self.class_order = get_indices(get_diagnoses(table), get_diagnoses(sorted_table))
        self.concept_order = get_indices(table.ids, sorted_table.ids)

    def forward(self, image: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Map uint8 `image` (batch, size, size, 3) to the outputs in `OUTPUT_NAMES`."""
        backbone, model = self.backbone, self.model
        stages = self.network(backbone.normalize_pixels(image))
        features = backbone.pool_features(stages, backbone.preprocessing.find_content_boxes(image))
        concepts = model.concept_predictor(features)
        class_probabilities = model.classify(concepts).probabilities
        if model.novelty_detector is None:
            ood_scores = torch.full_like(features[:, 0], math.nan)
        else:
            ood_scores = model.novelty_detector(features)
        return (
            model.label_predictor.sum_by_diagnosis(class_probabilities)[:, self.class_order],
            model.shrink_toward_lookup(concepts, class_probabilities, ood_scores)[:, self.concept_order],
            ood_scores,
        )


def build_onnx_model(classifier: ImageClassifier) -> onnx.ModelProto:
    """Return `classifier` as an ONNX model for any batch size, without metadata or source locations.

    Raises:
        InputError: Its backbone is too large for one file, or cannot be traced.
    """
    name = classifier.backbone.architecture.name
    weight_bytes = sum(weight.nbytes for weight in classifier.backbone.network.state_dict().values())
    if weight_bytes > MAX_WEIGHT_BYTES:
        raise InputError(
            f'The backbone "{name}" has {weight_bytes / 10**9:.1f} GB of weights, and one ONNX file is '
            f"limited to {MAX_WEIGHT_BYTES / 10**9:.0f} GB. Train with a smaller --backbone, or deploy with "
            "pcp_train.load_predictor."
        )
    size = classifier.backbone.preprocessing.size
    pixels = torch.zeros(2, size, size, 3, dtype=torch.uint8)  # tracing would treat a size of 1 as constant
    try:
        with _suppress_exporter_messages():
            traced = torch.export.export(
                InferenceModule(classifier).eval(), (pixels,), dynamic_shapes=[{0: torch.export.Dim.DYNAMIC}]
            )
            program = torch.onnx.export(
                traced.run_decompositions({torch.ops.aten.index_add.default: _add_by_matrix_product}),
                input_names=[INPUT_NAME],
                output_names=OUTPUT_NAMES,
                dynamic_shapes=[{0: "batch"}],
                opset_version=OPSET_VERSION,
                verbose=False,
            )
    except RuntimeError as error:  # the base class of both exporters' errors
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise InputError(
            f'The run, with the backbone "{name}", cannot be exported to ONNX: {cause}\n'
            "Train with another --backbone, or deploy with pcp_train.load_predictor."
        ) from error
    assert program is not None
    model = program.model_proto
    _clear_annotations(model)
    return model


def _add_by_matrix_product(target: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    """`index_add` without a scatter, in which a runtime's threads may race where indices repeat."""
    one_hot = (index[:, None] == torch.arange(target.shape[dim])).to(source.dtype)
    return target + (source.movedim(dim, -1) @ one_hot).movedim(-1, dim)


def _clear_annotations(message: Any) -> None:
    """Clear `ANNOTATION_FIELDS` throughout the protobuf `message`, including subgraphs and functions."""
    for field in message.DESCRIPTOR.fields:
        if field.name in ANNOTATION_FIELDS:
            message.ClearField(field.name)
        elif field.message_type and field.is_repeated:
            for child in getattr(message, field.name):
                _clear_annotations(child)
        elif field.message_type and message.HasField(field.name):
            _clear_annotations(getattr(message, field.name))


@contextmanager
def _suppress_exporter_messages() -> Iterator[None]:
    """The exporter's warnings concern its own internals. The result is verified instead."""
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logger.setLevel(level)
