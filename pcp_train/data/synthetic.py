"""Synthetic lesions whose concepts are known, and vary within each class."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from pcp_priors.io.tabular import write_sheet

SIZE = 96  # pixels
SPOT_COUNT = 7
# The probability of each finding in each class. Five classes identify four findings.
FREQUENCIES = frozendict(
    alpha=frozendict(red=0.1, angular=0.1, spots=0.1, halo=0.1),
    beta=frozendict(red=0.9, angular=0.9, spots=0.1, halo=0.1),
    gamma=frozendict(red=0.9, angular=0.1, spots=0.9, halo=0.1),
    delta=frozendict(red=0.9, angular=0.1, spots=0.1, halo=0.9),
    epsilon=frozendict(red=0.1, angular=0.9, spots=0.9, halo=0.9),
)


@dataclass(frozen=True)
class SyntheticImage:
    """One image with its ground truth.

    Attributes:
        name: Its path in the manifest.
        label: Its class.
        findings: Whether it shows "red", "angular", "spots" and "halo".
        image: The RGB pixels.
        masks: Where "lesion", "spots" and "halo" were drawn, each of shape (SIZE, SIZE). The mask of an
            absent finding is all False.
    """

    name: str
    label: str
    findings: Mapping[str, bool]
    image: Image.Image
    masks: Mapping[str, NDArray[np.bool_]]


def generate_synthetic_dataset(directory: Path, per_class: int = 150, seed: int = 0) -> Path:
    """Write `iter_synthetic_images(per_class, seed)` into `directory`, and return its manifest's path."""
    (directory / "images").mkdir(parents=True, exist_ok=True)
    rows = []
    for sample in iter_synthetic_images(per_class, seed):
        sample.image.save(directory / sample.name, compress_level=1)
        rows.append(
            {
                "image": sample.name,
                "label": sample.label,
                "colour": "red" if sample.findings["red"] else "blue",
                "outline": "angular" if sample.findings["angular"] else "round",
                "spots": "yes" if sample.findings["spots"] else "no",
                "halo": "yes" if sample.findings["halo"] else "no",
            }
        )
    write_sheet(directory / "manifest.csv", pd.DataFrame(rows))
    return directory / "manifest.csv"


def iter_synthetic_images(per_class: int = 150, seed: int = 0) -> Iterator[SyntheticImage]:
    """Yield `per_class` images of each class, in manifest order. `seed` determines them."""
    rng = np.random.default_rng(seed)
    for index, label in enumerate([*FREQUENCIES] * per_class):
        findings = {name: bool(rng.random() < frequency) for name, frequency in FREQUENCIES[label].items()}
        yield SyntheticImage(f"images/{index:04}.png", label, findings, *_draw_lesion(rng, **findings))


def _draw_lesion(
    rng: np.random.Generator, *, red: bool, angular: bool, spots: bool, halo: bool
) -> tuple[Image.Image, dict[str, NDArray[np.bool_]]]:
    def sample_color(color: tuple[int, int, int]) -> tuple[int, ...]:
        return tuple((color + rng.integers(-15, 16, 3)).tolist())

    image = Image.new("RGB", (SIZE, SIZE), sample_color((225, 205, 190)))
    masks = {name: Image.new("1", image.size) for name in ("halo", "lesion", "spots")}
    x, y = rng.uniform(0.44, 0.56, 2) * SIZE
    radius = rng.uniform(0.25, 0.31) * SIZE
    if halo:
        ImageDraw.Draw(masks["halo"]).circle((x, y), radius + 11, outline=1, width=4)
        image.paste(sample_color((70, 150, 80)), mask=masks["halo"])
    color = sample_color((200, 60, 60) if red else (70, 90, 200))
    side_count = 4 if angular else 40
    ImageDraw.Draw(masks["lesion"]).regular_polygon((x, y, radius), side_count, rng.uniform(0, 90), 1)
    image.paste(color, mask=masks["lesion"])
    for dx, dy in rng.uniform(-0.45, 0.45, (SPOT_COUNT if spots else 0, 2)) * radius:
        ImageDraw.Draw(image).circle((x + dx, y + dy), 2, fill=sample_color((25, 25, 25)))
        ImageDraw.Draw(masks["spots"]).circle((x + dx, y + dy), 2, fill=1)
    return image, {name: np.asarray(mask.convert("L")) > 0 for name, mask in masks.items()}
