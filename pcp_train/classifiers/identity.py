"""The classifier that follows a black box, whose outputs are class probabilities already."""

from typing import Self, override

import torch
from torch import Tensor, nn

from pcp_priors import PriorTable
from pcp_train.classifiers.base import Classification, ConceptInput, LabelPredictor
from pcp_train.progress import Progress
from pcp_train.settings import Settings


class IdentityLabelPredictor(LabelPredictor):
    """Applies only the logit adjustment."""

    def __init__(self, table: PriorTable, settings: Settings) -> None:
        super().__init__(table, settings)
        self.bias = nn.Parameter(torch.zeros(len(table.classes)))

    @override
    def fit(self, concepts: ConceptInput, labels: Tensor, class_weights: Tensor, progress: Progress) -> Self:
        return self

    @override
    def classify(self, concepts: ConceptInput) -> Classification:
        return Classification((concepts.probabilities.log() + self.bias).softmax(1))
