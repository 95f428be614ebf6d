"""Options, logging and error handling shared by `pcp-priors` and `pcp-train`."""

import errno
import functools
import gc
import inspect
import logging
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Annotated, Any
lazy from importlib.metadata import version

import typer

from pcp_priors.errors import InputError
from pcp_priors.text import escape_control_characters

REMEDIES = frozendict(
    dict.fromkeys([errno.ENOSPC, errno.EDQUOT, errno.EFBIG], "Free some space, and run the command again.")
    | dict.fromkeys([errno.EACCES, errno.EPERM], "Close it in other programs, and check its permissions.")
    | dict.fromkeys([errno.EROFS, errno.EEXIST, errno.ENOTDIR], "Choose another directory.")
)

Force = Annotated[bool, typer.Option("--force", help="Overwrite existing output.")]

type Command = Callable[..., None]


def expand_parameter(
    parameter_name: str, options: Mapping[str, Any], build_value: Callable[[dict[str, Any]], object]
) -> Callable[[Command], Command]:
    """Return a decorator that replaces one parameter of a command with several options.

    Args:
        parameter_name: The parameter to replace.
        options: The typer annotation of each option, by name. Each defaults to None.
        build_value: Builds the parameter's value from the options that were given.
    """

    def wrap_command(command: Command) -> Command:
        @functools.wraps(command)
        def call_command(**arguments: Any) -> None:
            values = {name: value for name in options if (value := arguments.pop(name)) is not None}
            command(**arguments, **{parameter_name: build_value(values)})

        keyword_only = inspect.Parameter.KEYWORD_ONLY
        parameters = []
        for parameter in inspect.signature(command).parameters.values():
            if parameter.name == parameter_name:
                parameters += [
                    inspect.Parameter(name, keyword_only, default=None, annotation=annotation)
                    for name, annotation in options.items()
                ]
            else:
                parameters.append(parameter.replace(kind=keyword_only))
        call_command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        return call_command

    return wrap_command


def print_error(message: str) -> None:
    """Print `message` to standard error, with control characters escaped."""
    print(escape_control_characters(message), file=sys.stderr)


def create_cli_app(help: str) -> typer.Typer:
    """Return a Typer application with the description `help` and a `--version` option."""
    app = typer.Typer(help=help, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)

    def print_version(is_requested: bool) -> None:
        if is_requested:
            print(version("pcp-toolkit"))
            raise typer.Exit

    @app.callback()
    def configure_process(
        _: Annotated[
            bool, typer.Option("--version", callback=print_version, help="Show the version.")
        ] = False,
    ) -> None:
        # Imports allocate about a million long-lived objects. Scanning them slows every short command.
        gc.set_threshold(100_000)

    return app


class _StderrHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print_error(record.getMessage())


def _format_os_error(error: OSError) -> str:
    cause = f"{error.filename}: {error.strerror}" if error.filename else error.strerror or error
    return f"{cause}. {REMEDIES.get(error.errno or 0, '')}".strip()


@contextmanager
def handle_cli_errors() -> Iterator[None]:
    """Log to standard error, and turn `InputError` and `OSError` into a message and exit status 1."""
    handler = _StderrHandler()
    loggers = [logging.getLogger(package) for package in ("pcp_priors", "pcp_train")]
    for logger in loggers:
        logger.addHandler(handler)
        logger.setLevel(logging.INFO)
    try:
        yield
    except (InputError, OSError) as error:
        print_error(_format_os_error(error) if isinstance(error, OSError) else str(error))
        raise typer.Exit(1) from error
    finally:
        for logger in loggers:
            logger.removeHandler(handler)
