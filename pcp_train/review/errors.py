"""The exceptions that the routes turn into HTTP statuses, beside `InputError` and `OSError`."""


class NotFoundError(Exception):
    """The requested item does not exist, or is hidden. The two are not distinguished."""


class TaskPendingError(Exception):
    """A result is not ready. The client repeats its request."""
