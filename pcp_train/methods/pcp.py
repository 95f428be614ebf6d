"""The paper's Prior-guided Concept Predictor: one function for each of Eq. 1 to 10.

`priors` has shape (n_classes, n_concepts) and `labels` holds (n_samples,) class indices. Other tensors have
shape (n_samples, n_concepts) unless stated otherwise.
"""

from typing import override

import torch
from torch import Generator, Tensor, nn
from torch.nn import functional

from pcp_train.methods.base import ConceptPredictor, Targets
from pcp_train.settings import Settings


def sample_surrogates(priors: Tensor, labels: Tensor, generator: Generator) -> Tensor:
    """Eq. 1: Bernoulli samples from each sample's row of `priors`."""
    probabilities = priors[labels]
    return torch.bernoulli(probabilities.cpu(), generator=generator).to(probabilities.device)


def compute_log_attention(z: Tensor, surrogates: Tensor) -> Tensor:
    """Eq. 2, as a logarithm, so that a weight that underflows keeps a finite gradient."""
    return (z * surrogates).log_softmax(-1)


def refine_embeddings(z: Tensor, attention: Tensor, beta: float) -> Tensor:
    """Eq. 3: amplify each coordinate of `z` by its `attention`, with strength `beta`."""
    return z * (1 + beta * attention)


def predict_concepts(refined: Tensor, weight: Tensor) -> Tensor:
    """Eq. 4: concept probabilities, through the (n_concepts, n_concepts) matrix `weight`."""
    return (refined @ weight.T).sigmoid()


def triplet_loss(refined: Tensor, labels: Tensor, margin: float, generator: Generator) -> Tensor:
    """Eq. 5, with a random positive and negative for each anchor.

    The mean is over the anchors that have both in the batch, and is 0 if none has.
    """
    same_class = labels[:, None] == labels
    priority = torch.rand(same_class.shape, generator=generator).to(same_class.device) + 1
    positive_priority, positive = (priority * same_class).fill_diagonal_(0).max(1)
    negative_priority, negative = (priority * ~same_class).max(1)
    is_valid = positive_priority * negative_priority > 0
    positive_distance = (refined - refined.index_select(0, positive)).norm(dim=1)
    negative_distance = (refined - refined.index_select(0, negative)).norm(dim=1)
    losses = (positive_distance - negative_distance + margin).relu()
    return (losses * is_valid).sum() / is_valid.sum().clamp(min=1)


def compute_class_similarity(concepts: Tensor, priors: Tensor) -> Tensor:
    """Eq. 6: the (n_samples, n_classes) dot products of `concepts` with each class's `priors`."""
    return concepts @ priors.T


def matching_loss(similarity: Tensor, labels: Tensor) -> Tensor:
    """Eq. 7: the cross-entropy of the softmax of (n_samples, n_classes) `similarity`."""
    return functional.cross_entropy(similarity, labels)


def kl_loss(concepts: Tensor, labels: Tensor, priors: Tensor) -> Tensor:
    """Eq. 8: the KL divergence from `priors` to each class's mean of `concepts` in the batch.

    Each concept also has an "absent" term. Without it, the sum is lowest when every probability is 1.
    """
    membership = functional.one_hot(labels, len(priors)).T.to(concepts.dtype)
    class_sizes = membership.sum(1, keepdim=True)
    means = (membership / class_sizes.clamp(min=1)) @ concepts
    means = 1e-6 + (1 - 2e-6) * means  # finite, and unlike a clamp it keeps a gradient at 0 and 1
    entropy = torch.special.entr(priors) + torch.special.entr(1 - priors)
    divergence = functional.binary_cross_entropy(means, priors, reduction="none") - entropy
    in_batch = class_sizes > 0
    return (divergence * in_batch).sum() / in_batch.sum()


def entropy_loss(log_attention: Tensor) -> Tensor:
    """Eq. 9: the mean entropy of the attention."""
    return -(log_attention.exp() * log_attention).sum(-1).mean()


def total_loss(
    triplet: Tensor, matching: Tensor, kl: Tensor, entropy: Tensor, kl_weight: float, entropy_weight: float
) -> Tensor:
    """Eq. 10."""
    return triplet + matching + kl_weight * kl + entropy_weight * entropy


class PriorGuidedConceptPredictor(ConceptPredictor):
    keeps_best_epoch = False  # the paper keeps the last

    def __init__(self, n_features: int, n_classes: int, n_concepts: int, settings: Settings) -> None:
        super().__init__(n_features, n_classes, n_concepts, settings)
        self.projection = nn.Sequential(
            nn.Linear(n_features, settings.hidden_width, bias=False),
            nn.ReLU(),  # a linear model without bias cannot learn that a concept is rare
            nn.Linear(settings.hidden_width, n_concepts, bias=False),
        )
        self.predictor = nn.Linear(n_concepts, n_concepts, bias=False)
        # Eq. 2 treats each coordinate as one concept. A small data set gives too few steps to undo a random
        # initialization.
        nn.init.eye_(self.predictor.weight)

    def forward(self, features: Tensor) -> Tensor:
        """Return concept probabilities. Inference has no label, so every surrogate is 1."""
        z = self.projection(self.standardize(features))
        attention = compute_log_attention(z, torch.ones_like(z)).exp()
        return predict_concepts(refine_embeddings(z, attention, self.settings.beta), self.predictor.weight)

    @override
    def compute_diagnostics(self, features: Tensor) -> dict[str, Tensor]:
        z = self.projection(self.standardize(features))
        attention = compute_log_attention(z, torch.ones_like(z)).exp()
        return {"attention_entropy": torch.special.entr(attention).sum(-1)}

    @override
    def compute_loss(self, standardized: Tensor, targets: Targets, generator: Generator) -> Tensor:
        settings, labels, priors = self.settings, targets.labels, targets.priors
        z = self.projection(standardized)
        log_attention = compute_log_attention(z, sample_surrogates(priors, labels, generator))
        refined = refine_embeddings(z, log_attention.exp(), settings.beta)
        concepts = predict_concepts(refined, self.predictor.weight)
        return total_loss(
            triplet_loss(refined, labels, settings.margin, generator),
            matching_loss(compute_class_similarity(concepts, priors), labels),
            kl_loss(concepts, labels, priors),
            entropy_loss(log_attention),
            settings.kl_weight,
            settings.entropy_weight,
        )
