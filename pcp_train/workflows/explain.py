"""`explain`: why a run gives an image its class, and what corrections change."""

from pathlib import Path

from pcp_priors import InputError
from pcp_priors.io.figures import check_figure_path, save_figure
from pcp_priors.io.files import PathLike, check_output_is_not_input
from pcp_train.attribution import Explanation
from pcp_train.corrections import Corrections, parse_corrections
from pcp_train.images.loading import compute_image_digests, format_image_errors
from pcp_train.predictor import load_predictor
from pcp_train.settings import METHODS
from pcp_train.storage.config import read_config
from pcp_train.storage.run_directory import read_run_table
lazy from pcp_train.reporting.explanation_figure import plot_explanation

FIGURE_IMAGE_SIZE = 512


def explain(
    run: PathLike,
    image: PathLike,
    corrections: Corrections | None = None,
    *,
    picture: PathLike | None = None,
    allow_ood: bool = False,
    device: str = "auto",
    force: bool = False,
) -> Explanation:
    """Explain an image's class.

    Args:
        run: A run directory.
        image: An image file.
        corrections: By concept id, whether the image shows it; or by group, the answer that it shows.
        picture: A .png, .svg or .pdf file to draw the explanation and its concept maps in.
        allow_ood: Explain an image that is unlike the training images, instead of raising `InputError`.
        device: "auto", "cpu", "cuda", "cuda:N" or "mps".
        force: Replace `picture` if it exists.

    Returns:
        The explanation.
    """
    # These checks come first, because loading the run imports torch.
    directory = Path(run)
    config = read_config(directory)
    if not METHODS[config["settings"]["method"]].predicts_concepts:
        raise InputError(f"{directory} is a black box: it has no concepts to explain with.")
    parse_corrections(corrections or {}, read_run_table(directory, config))
    if picture is not None:
        check_output_is_not_input(Path(picture), [Path(image)])
        check_figure_path(Path(picture), force)
    if errors := compute_image_digests([Path(image)])[1]:
        raise InputError(format_image_errors(errors))

    predictor = load_predictor(directory, device=device, config=config)
    explanation = predictor.explain(image, corrections, allow_ood=allow_ood)
    if picture is not None:
        pixels = predictor.render_image(image, FIGURE_IMAGE_SIZE)
        maps = predictor.compute_concept_maps(image, FIGURE_IMAGE_SIZE)
        save_figure(lambda: plot_explanation(explanation, pixels, maps), Path(picture), force)
    return explanation
