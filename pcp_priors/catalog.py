"""Lists the built-in tables."""

from typing import NamedTuple

from pcp_priors.concept_file import read_concepts
from pcp_priors.concepts import Vocabulary
from pcp_priors.io.resources import BUILT_IN, get_built_in_path


class BuiltIn(NamedTuple):
    """A built-in table: its name, a one-line description, and its classes and concepts."""

    name: str
    about: str
    vocabulary: Vocabulary


def list_tables() -> list[BuiltIn]:
    """Return the built-in tables, each with its classes and concepts."""
    return [
        BuiltIn(name, about, read_concepts(get_built_in_path(name, ".yaml")))
        for name, about in BUILT_IN.items()
    ]
