"""The progress display of the command line."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

lazy import rich.console
lazy import rich.progress

from pcp_priors.text import escape_control_characters
from pcp_train.cluster import get_cluster_info
from pcp_train.progress import Progress, ignore_progress

LOG_INTERVAL_SECONDS = 10
SPEED_ESTIMATE_SECONDS = 600  # rich's default is shorter than one slow step, which leaves it no estimate


@contextmanager
def show_progress() -> Iterator[Progress]:
    """Yield a callback that draws bars on a terminal, and otherwise writes periodic log lines."""
    if get_cluster_info().rank:
        yield ignore_progress
        return
    is_terminal = sys.stderr.isatty()
    display = rich.progress.Progress(
        rich.progress.TextColumn("{task.description}", markup=False),
        rich.progress.BarColumn(),
        rich.progress.MofNCompleteColumn(),
        rich.progress.TimeRemainingColumn(elapsed_when_finished=True),
        console=rich.console.Console(stderr=True),
        get_time=time.monotonic,
        speed_estimate_period=SPEED_ESTIMATE_SECONDS,
        disable=not is_terminal,
    )
    tasks: dict[str, rich.progress.Task] = {}
    last_log_time = time.monotonic()

    def update_task(name: str, done: int, total: int) -> None:
        nonlocal last_log_time
        task = tasks.get(name)
        if task is None or task.completed >= total or done < task.completed or total != task.total:
            display.add_task(escape_control_characters(name), total=total, completed=done)
            task = tasks[name] = display.tasks[-1]  # a name that recurs is a new task
        display.update(task.id, completed=done)
        if is_terminal:
            return
        prefix = f"{task.description}: {done:,} of {total:,}"
        if done == total:
            print(f"{prefix}, done", file=sys.stderr)
        elif time.monotonic() - last_log_time >= LOG_INTERVAL_SECONDS and task.time_remaining is not None:
            print(f"{prefix}, {timedelta(seconds=task.time_remaining)} left", file=sys.stderr)
            last_log_time = time.monotonic()

    with display:
        yield update_task
