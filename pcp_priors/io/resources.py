"""Locates the built-in tables and the schemas."""

from pathlib import Path

from pcp_priors.errors import InputError
from pcp_priors.io.files import PathLike
from pcp_priors.text import format_names

BUILT_IN = frozendict(
    {
        "wbcatt": "white blood cells, counted from WBCatt's training split",
        "ph2": "dermoscopy, counted from PH2 in the data set's own concepts",
        "ph2-paper": "dermoscopy, counted from PH2 in the paper's concepts",
        "ph2-subtypes": "as ph2-paper, with common and atypical nevi apart",
        "ham10000": "dermoscopy; model-labelled, not clinically reviewed",
        "ham10000-7": "dermoscopy, all seven diagnoses; model-labelled, not clinically reviewed",
        "breast-ultrasound": "breast masses by BI-RADS category; model-labelled, not clinically reviewed",
        "cxr4": "chest radiographs; model-labelled, not clinically reviewed",
    }
)


def resolve_table_path(source: PathLike, suffix: str) -> Path:
    """Return `source` if that file exists, or else the file with `suffix` of the built-in table `source`."""
    path = Path(source)
    if str(path) in BUILT_IN and not path.is_file():
        return get_built_in_path(str(path), suffix)
    if not path.exists():
        raise InputError(f"{path}: no such file. Check the path. Built-in names: {format_names(BUILT_IN)}.")
    return path


def get_built_in_path(name: str, suffix: str) -> Path:
    """Return the path of the file with `suffix` of the built-in table `name`."""
    return get_resource_directory("prior_tables") / f"{name}{suffix}"


def get_resource_directory(name: str) -> Path:
    """Return the directory `name`, which is inside the package in a wheel and beside it in a checkout."""
    packaged = Path(__file__).parents[1] / name
    return packaged if packaged.is_dir() else packaged.parent.parent / name
