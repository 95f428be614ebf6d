"""Exceptions for invalid input."""


class InputError(Exception):
    """Invalid input that the user can correct. The message names the file, the cause and the remedy."""


class SizeLimitError(InputError):
    """The input exceeds a documented size limit."""
