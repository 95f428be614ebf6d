"""How often a concept map peaks on the drawn concept: python benchmarks/concept_maps.py

The model is the demo's. The images are new, and their masks are known.
"""

import tempfile
from pathlib import Path

import numpy as np
from scipy.ndimage import distance_transform_edt

import pcp_train
from pcp_priors import count_table
from pcp_train.data.synthetic import generate_synthetic_dataset, iter_synthetic_images
from pcp_train.workflows.demo import SETTINGS

TOLERANCES = (0, 4, 8)  # pixels; a spot has a radius of 2, and the images are 96 wide


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        manifest = generate_synthetic_dataset(Path(name))
        run = pcp_train.run(manifest, count_table(manifest), Path(name, "run"), SETTINGS)
        predictor = pcp_train.load_predictor(run.folder)
    distances: dict[str, list[np.ndarray]] = {"spots": [], "halo": []}
    peak_distances: dict[str, list[float]] = {"spots": [], "halo": []}
    for sample in iter_synthetic_images(60, seed=1):
        concepts = [concept for concept in distances if sample.findings[concept]]
        maps = predictor.compute_concept_maps(sample.image) if concepts else {}
        for concept in concepts:
            distances[concept].append(distance_transform_edt(~sample.masks[concept]))
            peak_distances[concept].append(distances[concept][-1].flat[maps[concept].argmax()])
    for concept, peaks in peak_distances.items():
        rates = [
            f"within {tolerance} px {np.mean(np.array(peaks) <= tolerance):.0%} "
            f"(a random pixel {np.mean(np.array(distances[concept]) <= tolerance):.0%})"
            for tolerance in TOLERANCES
        ]
        print(f"{concept}, {len(peaks)} images: {', '.join(rates)}")


if __name__ == "__main__":
    main()
