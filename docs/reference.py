"""Prints commands.md, from the commands' help texts. `make reference` writes it to the file."""

from typer.main import get_command

import pcp_priors.cli
import pcp_train.cli


def build_reference() -> str:
    """Return the Markdown page with the help text of every command."""
    sections = ["# Commands", "Generated from `--help`. `--install-completion` sets up shell completion."]
    for program_name, app in ("pcp-priors", pcp_priors.cli.app), ("pcp-train", pcp_train.cli.app):
        group = get_command(app)
        group_context = group.context_class(group, info_name=program_name, terminal_width=110)
        command_contexts = [
            command.context_class(command, group_context, name) for name, command in group.commands.items()
        ]
        for context in group_context, *command_contexts:
            sections += [f"## {context.command_path}", f"```text\n{context.get_help()}\n```"]
    return "\n\n".join(sections)


if __name__ == "__main__":
    print(build_reference())
