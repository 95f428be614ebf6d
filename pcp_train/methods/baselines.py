"""The trained baselines: a black box, and concepts with full supervision."""

from typing import override

from torch import Generator, Tensor, nn
from torch.nn import functional

from pcp_train.methods.base import ConceptPredictor, Targets
from pcp_train.settings import Settings


class BlackBoxPredictor(ConceptPredictor):
    """A linear classifier on the features."""

    def __init__(self, n_features: int, n_classes: int, n_concepts: int, settings: Settings) -> None:
        super().__init__(n_features, n_classes, n_concepts, settings)
        self.linear = nn.Linear(n_features, n_classes)

    def forward(self, features: Tensor) -> Tensor:
        return self.linear(self.standardize(features)).softmax(-1)

    @override
    def compute_loss(self, standardized: Tensor, targets: Targets, generator: Generator) -> Tensor:
        return functional.cross_entropy(self.linear(standardized), targets.labels, targets.class_weights)


class SupervisedConceptPredictor(ConceptPredictor):
    """Two layers as wide as the paper's, trained on each image's concept labels."""

    def __init__(self, n_features: int, n_classes: int, n_concepts: int, settings: Settings) -> None:
        super().__init__(n_features, n_classes, n_concepts, settings)
        width = settings.hidden_width
        self.layers = nn.Sequential(nn.Linear(n_features, width), nn.ReLU(), nn.Linear(width, n_concepts))

    def forward(self, features: Tensor) -> Tensor:
        return self.layers(self.standardize(features)).sigmoid()

    @override
    def compute_loss(self, standardized: Tensor, targets: Targets, generator: Generator) -> Tensor:
        annotated = targets.concept_labels.isfinite().float()
        total = functional.binary_cross_entropy_with_logits(
            self.layers(standardized), targets.concept_labels.nan_to_num(), annotated, reduction="sum"
        )
        return total / annotated.sum().clamp(min=1)
