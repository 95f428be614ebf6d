"""Runs slow tasks in one background thread, so that no request waits for them."""

import threading
from collections.abc import Callable, Hashable
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from typing import Any

from pcp_train.review.errors import TaskPendingError


class Worker:
    """Tasks by key, run in the order of submission.

    Attributes:
        status: The progress of the running task, as text.
    """

    def __init__(self) -> None:
        self.status = ""
        self._executor = ThreadPoolExecutor(1, "review")
        self._futures: dict[Hashable, Future[Any]] = {}
        self._lock = threading.Lock()
        self._is_closed = False

    def submit_task[Result](self, key: Hashable, task: Callable[[], Result]) -> Future[Result]:
        """Return the future of `key`. `task` is submitted only if there is none."""
        with self._lock:
            if key not in self._futures:
                self._futures[key] = self._executor.submit(self._run_task, task)
            return self._futures[key]

    def get_result[Result](self, key: Hashable, task: Callable[[], Result]) -> Result:
        """Return the result of `submit_task` for `key` and `task`, or raise `TaskPendingError`.

        A task's exception is raised once. The next call submits the task again.
        """
        future = self.submit_task(key, task)
        if not future.done():
            raise TaskPendingError
        if future.exception():
            self.discard_tasks(lambda other: other == key)
        return future.result()

    def discard_tasks(self, is_obsolete: Callable[[Any], bool]) -> None:
        """Forget the tasks whose keys satisfy `is_obsolete`, and cancel those that have not started."""
        with self._lock:
            for key in [*filter(is_obsolete, self._futures)]:
                self._futures.pop(key).cancel()

    def report_progress(self, name: str, done: int, total: int) -> None:
        """Record that `done` of the `total` steps of `name` are complete. Aborts the task after `close`."""
        if self._is_closed:
            raise CancelledError
        self.status = f"{name}: {done:,} of {total:,}"

    def close(self) -> None:
        """Cancel all tasks, and wait for the running one to report its progress or to end."""
        self._is_closed = True
        self._executor.shutdown(cancel_futures=True)

    def _run_task[Result](self, task: Callable[[], Result]) -> Result:
        try:
            return task()
        finally:
            self.status = ""
