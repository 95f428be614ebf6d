"""Resolution of a backbone's name to a timm registry entry, a Hugging Face repository or a directory."""

import json
import pickle
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import timm
from httpx2 import HTTPError
from huggingface_hub import errors as hub_errors
from huggingface_hub import hf_hub_download, try_to_load_from_cache
from safetensors import SafetensorError

from pcp_priors import InputError
from pcp_priors.text import format_spelling_hint

HUB_PREFIXES = ("hf-hub:", "hf_hub:")
REPOSITORY_ID = re.compile(r"\w[\w.-]*/[\w.@-]+")
DIRECTORY_PREFIX = "local-dir:"
CONNECTION_REMEDY = (
    "Check the connection to huggingface.co. Or copy the model's JSON files and weights from there into a "
    "directory, and give that directory as --backbone."
)


@dataclass(frozen=True)
class ModelSource:
    """Where a pretrained model is: `location` is a timm name, OWNER/NAME[@REVISION], or a path, by `kind`."""

    kind: Literal["registry", "hf-hub", "local-dir"]
    location: str

    @property
    def timm_name(self) -> str:
        return self.location if self.kind == "registry" else f"{self.kind}:{self.location}"

    def read_json(self, filename: str) -> dict[str, Any]:
        """Return the object in the model's file `filename`, which is downloaded if it is not cached."""
        path = Path(self.location, filename)
        if self.kind == "hf-hub":
            repository, _, revision = self.location.partition("@")
            cached = try_to_load_from_cache(repository, filename, revision=revision or None)
            path = Path(
                cached
                if isinstance(cached, str)
                else hf_hub_download(repository, filename, revision=revision or None)
            )
        try:
            return dict(json.loads(path.read_bytes()))
        except (ValueError, TypeError) as error:
            raise ValueError(f"{filename} is not a JSON object ({error})") from error


def resolve_model_source(name: str) -> ModelSource:
    """Return the source that the backbone `name` refers to. Raises `InputError` if there is none."""
    if name.startswith(HUB_PREFIXES):
        return ModelSource("hf-hub", name.partition(":")[2])
    if name.startswith(DIRECTORY_PREFIX) or (Path(name) / "config.json").is_file():
        return ModelSource("local-dir", name.removeprefix(DIRECTORY_PREFIX))
    registry_name = name.removeprefix("timm/")
    tagged_names = timm.list_models(pretrained=True)
    families = {tagged.partition(".")[0] for tagged in tagged_names}
    if registry_name in tagged_names or registry_name in families:
        return ModelSource("registry", registry_name)
    if Path(name).is_dir():
        raise InputError(
            f'The backbone directory "{name}" has no config.json. Copy it there from the model\'s repository.'
        )
    # A mistyped path must not be sent to the Hub as a repository's name.
    if REPOSITORY_ID.fullmatch(registry_name) and not Path(name).parent.exists():
        return ModelSource("hf-hub", name)
    hint = format_spelling_hint(registry_name, tagged_names if "." in registry_name else families)
    raise InputError(
        f'Unknown backbone "{name}"{hint}. Give a timm model with pretrained weights, such as resnet18, '
        "a Hugging Face repository as hf-hub:OWNER/NAME, or a directory with a model's config.json and "
        "weights."
    )


@contextmanager
def translate_loading_errors(name: str) -> Iterator[None]:
    """Turn a failure to download or load the backbone `name` into an `InputError` that names the cause."""
    try:
        yield
    except InputError:
        raise
    except (
        OSError,
        HTTPError,
        ValueError,
        RuntimeError,
        TypeError,
        KeyError,
        AssertionError,
        EOFError,
        pickle.UnpicklingError,
        SafetensorError,
    ) as error:
        raise InputError(f'The backbone "{name}" could not be loaded: {_describe_error(error)}') from error


def _describe_error(error: BaseException) -> str:
    summary = " ".join(str(error).split())[:300] or type(error).__name__
    match error:
        case hub_errors.GatedRepoError():
            return (
                "its repository is gated.\nRequest access on its page at huggingface.co, "
                "then run `hf auth login` or set HF_TOKEN."
            )
        case hub_errors.RepositoryNotFoundError() | hub_errors.RevisionNotFoundError():
            return (
                "huggingface.co has no such repository or revision, or it is private.\n"
                "Check the name. For a private repository, run `hf auth login` or set HF_TOKEN."
            )
        case hub_errors.RemoteEntryNotFoundError():
            return f"its repository lacks a file ({summary}).\nGive a model in timm or transformers format."
        case HTTPError() | hub_errors.LocalEntryNotFoundError() | ConnectionError() | TimeoutError():
            return f"the download failed ({summary}).\n{CONNECTION_REMEDY}"
        case OSError() if isinstance(error.__cause__, (OSError, HTTPError)):  # transformers wraps it
            return _describe_error(error.__cause__)
        case SafetensorError() | pickle.UnpicklingError() | EOFError():
            return f"its weights file is damaged ({summary}).\nDownload or copy it again."
        case KeyError():
            return f"its configuration has no {summary}.\nGive a model in timm or transformers format."
        case FileNotFoundError():
            return f"{error.filename} does not exist.\nCopy it from the model's repository."
        case _:
            return f"{summary}\nCheck that its config.json matches its weights, and the --image-size."
