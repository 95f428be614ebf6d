"""`demo`: the main job on synthetic data, by the same steps as on real data."""

from dataclasses import dataclass
from pathlib import Path

from pcp_priors import count_table, write_table
from pcp_priors.io.files import PathLike, get_cache_directory
from pcp_train.data.synthetic import SIZE, generate_synthetic_dataset
from pcp_train.experiments.noise_results import NoiseStudy
from pcp_train.progress import Progress, ignore_progress
from pcp_train.settings import Settings
from pcp_train.workflows.noise import noise
from pcp_train.workflows.train import Run, run

SETTINGS = Settings(backbone="resnet18", image_size=SIZE)
NOISE_LEVELS = (0.2, 0.7)


@dataclass(frozen=True)
class Demo:
    run: Run
    noise: NoiseStudy


def get_demo_directory() -> Path:
    """Return the directory of the demo's images, manifest and table."""
    return get_cache_directory() / "demo"


def demo(out: PathLike | None = None, *, force: bool = False, progress: Progress = ignore_progress) -> Demo:
    """Generate a data set, count its table, train, and run a small noise study.

    Args:
        out: The run directory to write. By default, one in the cache, which replaces the previous demo's.
        force: Replace a run in `out`.
        progress: Called with a task's name, its completed steps and its total steps.

    Returns:
        The run and the noise study.
    """
    directory = get_demo_directory()
    if out is None:
        out, force = directory / "run", True
    manifest = generate_synthetic_dataset(directory)
    priors = directory / "priors.csv"
    write_table(count_table(manifest), priors, force=True)
    return Demo(
        run(manifest, priors, out, SETTINGS, force=force, progress=progress),
        noise(
            manifest,
            priors,
            Path(out, "noise"),
            SETTINGS,
            levels=NOISE_LEVELS,
            seeds=1,
            force=force,
            progress=progress,
        ),
    )
