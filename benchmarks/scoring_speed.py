"""CPU time of all scores with their intervals, by the number of test images, with 300 concepts."""

import time

import numpy as np

from pcp_priors import Concept, PriorTable
from pcp_train.metrics.jackknife import Jackknife
from pcp_train.metrics.summary import Scorer
from pcp_train.outputs import ConceptPredictions, Prediction

N_CLASSES = 10
N_CONCEPTS = 300


def measure_scoring_time(n_samples: int) -> float:
    """Return the CPU seconds that scoring `n_samples` random predictions takes."""
    rng = np.random.default_rng(0)
    priors = rng.random((N_CLASSES, N_CONCEPTS))
    concepts = tuple(Concept("", f"concept {index}") for index in range(N_CONCEPTS))
    table = PriorTable(tuple(map(str, range(N_CLASSES))), concepts, priors)
    labels = rng.integers(N_CLASSES, size=n_samples)
    probabilities = rng.dirichlet(np.ones(N_CLASSES), n_samples)
    predicted = probabilities.argmax(axis=1)
    sources = (rng.random((n_samples, N_CONCEPTS)), probabilities @ priors, priors[predicted])
    prediction = Prediction(
        table, predicted, probabilities, *(ConceptPredictions(each, each > 0.5) for each in sources)
    )
    concept_labels = (rng.random((n_samples, N_CONCEPTS)) < priors[labels]).astype(float)
    start = time.process_time()
    Scorer(prediction, labels, concept_labels, Jackknife(np.arange(n_samples) // 3)).build_full_record()
    return time.process_time() - start


if __name__ == "__main__":
    for sample_count in (1000, 10_000, 100_000):
        print(f"{sample_count:>7,} images: {measure_scoring_time(sample_count):.1f} s")
