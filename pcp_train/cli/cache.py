"""Commands: `cache`."""

from typing import Annotated

import typer

import pcp_train
from pcp_priors.console import handle_cli_errors
from pcp_priors.text import escape_control_characters


@handle_cli_errors()
def cache(
    clear: Annotated[bool, typer.Option("--clear", help="Delete the features and thumbnails.")] = False,
    replies: Annotated[
        bool, typer.Option("--replies", help="With --clear: language models' replies too.")
    ] = False,
) -> None:
    """Show what the cache holds, or clear it."""
    if replies and not clear:
        raise typer.BadParameter("--replies goes with --clear.")
    contents = pcp_train.clear_cache(replies=replies) if clear else pcp_train.cache_contents()
    heading = (
        f"Deleted from {contents.folder}:"
        if clear
        else f"{contents.folder}, limit {contents.limit / 1e9:g} GB:"
    )
    print(escape_control_characters(heading))
    for kind in "features", "thumbnails", "replies":
        usage = getattr(contents, kind)
        print(f"  {kind}: {usage.files:,} files, {usage.size / 1e6:,.1f} MB")
