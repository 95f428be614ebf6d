"""Commands: `review`."""

from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

import typer

from pcp_priors.console import handle_cli_errors, print_error
from pcp_train.cli.options import Device, RunDirectory
from pcp_train.cli.progress import show_progress
lazy from pcp_train.review.server import serve_review


@handle_cli_errors()
def review(
    run: RunDirectory,
    reader: Annotated[
        str | None, typer.Option(help="The name to record with each answer. Default: your login name.")
    ] = None,
    answers: Annotated[
        Path | None, typer.Option(help="The directory of the answer sheets. Default: RUN-answers.")
    ] = None,
    port: Annotated[
        int | None, typer.Option(help="The port on 127.0.0.1. Default: 8765, or any free port.")
    ] = None,
    no_browser: Annotated[bool, typer.Option("--no-browser", help="Only print the address.")] = False,
    image_root: Annotated[
        Path | None, typer.Option(help="The directory that image names start from, if the images have moved.")
    ] = None,
    data: Annotated[Path | None, typer.Option(help="The run's data, if it has moved.")] = None,
    examples: Annotated[
        list[Path] | None, typer.Option(help="A sheet that the run learned from, if it has moved.")
    ] = None,
    device: Device = "auto",
) -> None:
    """Annotate images, verify the concepts and inspect a run's predictions, in the browser."""
    with ExitStack() as stack:
        with show_progress() as progress:
            server = stack.enter_context(
                serve_review(
                    run,
                    reader=reader,
                    answers=answers,
                    port=port,
                    image_root=image_root,
                    data=data,
                    examples=examples or (),
                    device=device,
                    progress=progress,
                )
            )
        print_error(
            f"Answers are saved in {server.answers_directory}. Press Ctrl+C to stop; the same command "
            "resumes. The app is at:"
        )
        print(server.url, flush=True)
        if not no_browser:
            server.open_browser()
        server.wait_for_interrupt()
