"""The progress callback: the library calls it, and the command line displays it."""

from collections.abc import Callable

type Progress = Callable[[str, int, int], None]  # the task's name, its completed steps and its total steps


def ignore_progress(task: str, done: int, total: int) -> None:
    """Discard the report that `task` has completed `done` of `total` steps."""


def rename_progress(progress: Progress, template: str) -> Progress:
    """Wrap `progress` so that each task is named `template`, in which `{}` stands for the original name."""
    return lambda task, done, total: progress(template.replace("{}", task), done, total)
