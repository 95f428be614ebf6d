"""The interface of a concept-learning method, and its default training by gradient descent."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

import torch
from torch import Generator, Tensor, nn

from pcp_priors import PriorTable
from pcp_train.outputs import Features
from pcp_train.progress import Progress
from pcp_train.settings import Settings
from pcp_train.training.device import use_single_thread
from pcp_train.training.loop import History, Schedule, build_seeded, split_even_batches, train_model

INFERENCE_BATCH_SIZE = 4096


@dataclass(frozen=True)
class Targets:
    """Everything that a method may learn from, except the features."""

    labels: Tensor  # (n_samples,) class indices
    priors: Tensor  # (n_classes, n_concepts)
    concept_labels: Tensor  # (n_samples, n_concepts), NaN where not annotated
    class_weights: Tensor  # (n_classes,) that give each diagnosis the same total weight

    def select_samples(self, indices: Tensor) -> Self:
        """Return the targets of the samples at `indices`."""
        return replace(self, labels=self.labels[indices], concept_labels=self.concept_labels[indices])

    def to(self, device: torch.device) -> Self:
        """Return a copy on `device`."""
        return replace(self, **{name: tensor.to(device) for name, tensor in vars(self).items()})


@dataclass(frozen=True)
class TrainingSet:
    """Samples with their targets, in the order of `table`'s classes and concepts."""

    table: PriorTable
    features: Tensor  # (n_samples, n_features)
    targets: Targets
    # Results that depend on the features and labels only, shared by fits that differ in their priors.
    cache: dict[Any, Any] = field(default_factory=dict)


class ConceptPredictor(nn.Module):
    """Maps a batch of features to concept probabilities, or a black box's to class probabilities.

    A method implements `forward`, and either `compute_loss` or `fit`.
    """

    keeps_best_epoch: ClassVar[bool] = True  # by validation loss; otherwise the last epoch

    feature_mean: Tensor
    feature_std: Tensor
    decision_weights: Tensor  # (n_concepts,): see `decide_concepts`

    def __init__(self, n_features: int, n_classes: int, n_concepts: int, settings: Settings) -> None:
        super().__init__()
        self.settings = settings
        self.register_buffer("feature_mean", torch.zeros(n_features))
        self.register_buffer("feature_std", torch.ones(n_features))
        self.register_buffer("decision_weights", torch.ones(n_concepts))

    @classmethod
    @use_single_thread()
    def fit(
        cls, training: TrainingSet, validation: TrainingSet, settings: Settings, progress: Progress
    ) -> tuple[Self, History]:
        """Train a new predictor by minimizing `compute_loss` with Adam.

        Args:
            training: The samples to train on.
            validation: The samples that select the epoch, if `keeps_best_epoch`. May be empty.
            settings: Hyperparameters and the seed.
            progress: Called after each step.

        Returns:
            The predictor and its loss history.
        """
        n_samples, n_features = training.features.shape
        n_classes, n_concepts = training.targets.priors.shape
        predictor, generator = build_seeded(
            settings.seed, lambda: cls(n_features, n_classes, n_concepts, settings)
        )
        predictor.feature_mean, predictor.feature_std = compute_standardization(training.features)
        standardized = predictor.standardize(training.features)

        def iter_losses(_: int, batches: Sequence[Tensor]) -> Iterator[Tensor]:
            for batch in batches:
                targets = training.targets.select_samples(batch)
                yield predictor.compute_loss(standardized.index_select(0, batch), targets, generator)

        validation_batches = []
        if cls.keeps_best_epoch and len(validation.features):
            validation_batches = [
                (predictor.standardize(validation.features[batch]), validation.targets.select_samples(batch))
                for batch in split_even_batches(torch.arange(len(validation.features)), settings.batch_size)
            ]

        def compute_validation_loss() -> float:
            fixed_generator = Generator().manual_seed(0)
            losses = [predictor.compute_loss(*batch, fixed_generator) for batch in validation_batches]
            return float(torch.stack(losses).mean())

        optimizer = torch.optim.Adam(predictor.parameters(), settings.learning_rate, fused=True)
        schedule = Schedule("Training", n_samples, settings.epochs, settings.batch_size)
        validate = compute_validation_loss if validation_batches else None
        history = train_model(
            predictor, optimizer, iter_losses, schedule, generator, progress, validate=validate
        )
        return predictor, history

    def standardize(self, features: Tensor) -> Tensor:
        """Scale `features` by the training set's mean and standard deviation."""
        return (features - self.feature_mean) / self.feature_std

    def compute_loss(self, standardized: Tensor, targets: Targets, generator: Generator) -> Tensor:
        """Return the loss of a batch of `standardized` features. All randomness comes from `generator`."""
        raise NotImplementedError

    @torch.no_grad()
    def predict_proba(self, features: Features) -> Tensor:
        """Return `forward` of `features`, in float64. The predictor must be in float64."""
        batches = torch.from_numpy(features).split(INFERENCE_BATCH_SIZE)
        return torch.cat([self(batch.double()) for batch in batches])

    def compute_logit_gradients(self, features: Tensor) -> Tensor:
        """Return the (n_concepts, n_features) logit gradients at the (n_features,) point `features`."""
        return torch.func.jacrev(lambda point: self(point[None])[0].logit(1e-15))(features)

    def compute_diagnostics(self, features: Tensor) -> dict[str, Tensor]:
        """Return named (n_samples,) statistics of `features`, which metrics.json averages by class."""
        return {}


def compute_standardization(features: Tensor) -> tuple[Tensor, Tensor]:
    """Return the mean and standard deviation of (n_samples, n_features) `features`."""
    std, mean = torch.std_mean(features, dim=0, correction=0)
    # Clamp `std` to 5% of its median: dividing by a near-zero value amplifies rounding error and outliers.
    return mean, std.clamp(min=max(0.05 * float(std.median()), 1e-6))
