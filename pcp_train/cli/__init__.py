"""The `pcp-train` command."""

from pcp_priors.console import create_cli_app
from pcp_train.cli.annotation import suggest
from pcp_train.cli.cache import cache
from pcp_train.cli.evaluation import evaluate
from pcp_train.cli.experiments import noise, reproduce
from pcp_train.cli.export import export
from pcp_train.cli.inference import explain, predict
from pcp_train.cli.review import review
from pcp_train.cli.training import demo, run

app = create_cli_app("Train an image classifier that explains itself in concepts, from class-level priors.")
for command in run, predict, demo, evaluate, reproduce, explain, suggest, review, export, noise, cache:
    app.command()(command)


def main() -> None:
    """Run the command line."""
    app()
