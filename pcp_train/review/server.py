"""Starts the review server on the loopback interface."""

import errno
import getpass
import logging
import secrets
import socket
import threading
import webbrowser
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

lazy import uvicorn

from pcp_priors import InputError
from pcp_priors.io.files import PathLike
from pcp_train.progress import Progress, ignore_progress
from pcp_train.settings import Settings
from pcp_train.storage.config import read_config
lazy from pcp_priors.io.tabular import Sheet
lazy from pcp_train.data.layouts import to_sheet_list
lazy from pcp_train.review.answers import open_answer_store
lazy from pcp_train.review.app import open_app
lazy from pcp_train.review.reviewed_run import load_reviewed_run
lazy from pcp_train.review.sequence import AnnotationSequence
lazy from pcp_train.review.worker import Worker
lazy from pcp_train.storage.run_directory import read_run_table

log = logging.getLogger(__name__)

HOST = "127.0.0.1"
DEFAULT_PORT = 8765
ANSWERS_SUFFIX = "-answers"
SHUTDOWN_TIMEOUT_SECONDS = 5


@dataclass(frozen=True)
class ReviewServer:
    """A running server."""

    url: str  # with the token
    answers_directory: Path
    thread: threading.Thread

    def open_browser(self) -> None:
        """Open `url` in the default browser."""
        webbrowser.open(self.url)

    def wait_for_interrupt(self) -> None:
        """Block until the user presses Ctrl+C."""
        with suppress(KeyboardInterrupt):
            while self.thread.is_alive():
                self.thread.join(0.5)  # without a timeout, Windows would ignore Ctrl+C


@contextmanager
def serve_review(
    run: PathLike,
    *,
    reader: str | None = None,
    answers: PathLike | None = None,
    port: int | None = None,
    image_root: PathLike | None = None,
    data: Sheet | None = None,
    examples: Sheet | Iterable[Sheet] = (),
    device: str = "auto",
    progress: Progress = ignore_progress,
) -> Iterator[ReviewServer]:
    """Serve the review app in a background thread, until the `with` block ends.

    Args:
        run: A run directory. It is not changed.
        reader: The name to record with each answer. By default, the login name.
        answers: The directory of the answer sheets. By default, RUN-answers beside the run.
        port: The loopback port. By default `DEFAULT_PORT`, or any free port if that is taken.
        image_root: The directory that the run's image names start from, if the images have moved.
        data: The run's data, if it has moved or was a data frame.
        examples: The sheets that the run learned from, if they have moved.
        device: "auto", "cpu", "cuda", "cuda:N" or "mps".
        progress: Called while training images that are not in the feature cache are embedded.

    Yields:
        The server, which is ready for requests.
    """
    directory = Path(run).resolve()
    config = read_config(directory)
    if not Settings(**config["settings"]).method_spec.predicts_concepts:
        raise InputError(f"{run} is a black box: it has no concepts to review. Give a run of another method.")
    answers_directory = Path(answers or f"{directory}{ANSWERS_SUFFIX}").resolve()
    if answers_directory.is_relative_to(directory):
        raise InputError(f"answers (--answers) must be outside the run directory, got {answers}.")
    reader = " ".join((getpass.getuser() if reader is None else reader).split())
    if not reader:
        raise InputError("reader (--reader) is empty. Give the name to record with each answer.")
    with ExitStack() as stack:
        listener = stack.enter_context(_bind_socket(port))
        store = stack.enter_context(open_answer_store(answers_directory, read_run_table(directory, config)))
        root = None if image_root is None else Path(image_root)
        reviewed = load_reviewed_run(directory, config, data, root, to_sheet_list(examples), device)
        store.update_paths(dict(zip(reviewed.digests, reviewed.rows["path"], strict=True)))
        if reviewed.refit_error:
            log.warning(reviewed.refit_error)
        token = secrets.token_hex(16)
        worker = stack.enter_context(closing(Worker()))
        sequence = AnnotationSequence(reviewed, store, reader, worker, progress)
        app = stack.enter_context(open_app(sequence, worker, token))
        server = uvicorn.Server(
            uvicorn.Config(
                app,
                lifespan="off",
                ws="none",
                proxy_headers=False,
                log_config=None,
                access_log=False,  # paths contain the token
                timeout_graceful_shutdown=SHUTDOWN_TIMEOUT_SECONDS,
            )
        )
        url = f"http://{HOST}:{listener.getsockname()[1]}/{token}/"
        thread = threading.Thread(target=server.run, args=([listener],), name="review server")
        thread.start()
        try:
            yield ReviewServer(url, answers_directory, thread)
        finally:
            server.should_exit = True
            thread.join()


def _bind_socket(port: int | None) -> socket.socket:
    """Return a listening socket. Connections queue on it until the server starts."""
    if port is not None and not 0 <= port <= 65535:
        raise InputError(f"port (--port) must be from 0 to 65535, got {port}.")
    try:
        listener = socket.create_server((HOST, DEFAULT_PORT if port is None else port))
    except OSError as error:
        if port is None:
            return _bind_socket(0)
        cause = "is in use" if error.errno == errno.EADDRINUSE else f"cannot be opened ({error.strerror})"
        raise InputError(f"Port {port} {cause}. Choose another port (--port), or omit it.") from error
    # Accepted sockets inherit this. Without it, a delayed acknowledgment adds 40 ms to each response.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
