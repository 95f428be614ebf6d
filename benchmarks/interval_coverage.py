"""How often the 95% intervals contain the true score, on simulated patients.

    python benchmarks/interval_coverage.py [TRIALS]

The true scores are those of 200,000 simulated images. A row of a per-class or per-concept score gives the
lowest and the highest coverage among the classes or concepts.
"""

import sys
from collections import defaultdict
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit, ndtri, softmax

from pcp_train.metrics.estimates import estimate_class_scores, estimate_concept_scores
from pcp_train.metrics.jackknife import Interval, Jackknife
from pcp_train.outputs import ConceptPredictions

N_POPULATION_IMAGES = 200_000
N_CONCEPTS = 8
PATIENT_CORRELATION = 0.7  # of the latent variables of one patient's images


class Scenario(NamedTuple):
    n_patients: int
    mean_images: float  # of a patient; geometrically distributed
    class_frequencies: tuple[float, ...]
    separation: float  # of a true class's or concept's logit from the others, in standard deviations
    overconfidence: float  # the factor on calibrated class logits


SCENARIOS = frozendict(
    {
        "40 images": Scenario(40, 1, (0.7, 0.3), 1.5, 2),
        "40 images, near 1": Scenario(40, 1, (0.7, 0.3), 3.2, 1),
        "300 images": Scenario(300, 1, (0.6, 0.3, 0.1), 1.5, 1),
        "300 images, near 1": Scenario(300, 1, (0.6, 0.3, 0.1), 3.6, 2),
        "30 patients x 5": Scenario(30, 5, (0.6, 0.4), 1.5, 2),
        "150 patients x 4": Scenario(150, 4, (0.5, 0.3, 0.2), 2.5, 1.5),
        "2,000 images": Scenario(2000, 1, (0.5, 0.3, 0.2), 2.5, 2),
    }
)


def simulate_intervals(scenario: Scenario, rng: np.random.Generator) -> dict[str, Interval]:
    """Draw one test set of `scenario` from `rng`, and return each score's interval by name."""
    n_classes = len(scenario.class_frequencies)
    patients = np.repeat(
        np.arange(scenario.n_patients), rng.geometric(1 / scenario.mean_images, scenario.n_patients)
    )
    labels = rng.choice(n_classes, scenario.n_patients, p=scenario.class_frequencies)[patients]

    def sample_noise(n_columns: int) -> np.ndarray:
        shared = rng.normal(size=(scenario.n_patients, n_columns))[patients]
        own = rng.normal(size=shared.shape)
        return np.sqrt(PATIENT_CORRELATION) * shared + np.sqrt(1 - PATIENT_CORRELATION) * own

    separation = scenario.separation
    class_logits = separation * (separation * np.eye(n_classes)[labels] + sample_noise(n_classes))
    class_logits += np.log(scenario.class_frequencies)
    probabilities = softmax(scenario.overconfidence * class_logits, axis=1)
    priors = np.resize([0.7, 0.3, 0.5, 0.2, 0.8], (n_classes, N_CONCEPTS))
    is_present = sample_noise(N_CONCEPTS) < ndtri(priors)[labels]
    concepts = expit(separation * (separation * (is_present - 0.5) + sample_noise(N_CONCEPTS)))

    jackknife = Jackknife(patients)
    classes = estimate_class_scores(probabilities.argmax(axis=1), labels, n_classes, jackknife, probabilities)
    model, lookup = (
        estimate_concept_scores(ConceptPredictions(each, each > 0.5), is_present * 1.0, labels, jackknife)
        for each in (concepts, probabilities @ priors)
    )
    estimates = {
        "class": classes.overall,
        "each class's": classes.by_column,
        "concept": model.overall,
        "each concept's": model.by_column,
    }
    intervals = {
        f"{prefix} {name}": estimate.compute_interval()
        for prefix, by_name in estimates.items()
        for name, estimate in by_name.items()
    }
    for name, estimate in model.overall.items():
        intervals[f"gain in {name}"] = estimate.compare_with(lookup.overall[name])
    for name, estimate in model.by_column.items():
        intervals[f"each concept's gain in {name}"] = estimate.compare_with(lookup.by_column[name])
    return intervals


def measure_coverage(
    scenario: Scenario, n_trials: int, population_size: int = N_POPULATION_IMAGES
) -> dict[str, np.ndarray]:
    """Return each score's coverage in `n_trials` of `scenario`. The truth is of `population_size` images."""
    rng = np.random.default_rng(0)
    population = scenario._replace(n_patients=int(population_size / scenario.mean_images))
    truth = simulate_intervals(population, rng)
    outcomes = defaultdict(list)
    for _ in range(n_trials):
        for name, (score, low, high) in simulate_intervals(scenario, rng).items():
            # For a calibrated model, the calibration error of the finite population is not its true value.
            is_zero = name.endswith("calibration_error") and scenario.overconfidence == 1
            true_score = 0 if is_zero else truth[name].score
            is_covered = (low <= true_score + 1e-9) & (true_score <= high + 1e-9)
            outcomes[name].append(np.where(np.isnan(score), np.nan, is_covered))
    return {name: np.nanmean(values, axis=0) for name, values in outcomes.items()}


def format_coverage(coverage: np.ndarray) -> str:
    """Return the range of `coverage` in percent."""
    return "-".join(dict.fromkeys(f"{100 * value:.1f}" for value in (coverage.min(), coverage.max())))


if __name__ == "__main__":
    trial_count = int(sys.argv[1]) if len(sys.argv) > 1 else 2000
    results = {name: measure_coverage(scenario, trial_count) for name, scenario in SCENARIOS.items()}
    print(pd.DataFrame(results).map(format_coverage).to_string())
