"""The on-disk cache of model responses. Users paid for its entries, so the key and format must not change."""

import json
import logging
from pathlib import Path
from typing import NamedTuple

from pcp_priors.io.files import compute_sha256, get_cache_directory, write_text
from pcp_priors.llm.prompts import ChatRequest

log = logging.getLogger(__name__)


class ChatResponse(NamedTuple):
    prompt: str  # of the last attempt
    text: str
    prompt_tokens: int | None  # summed over all attempts
    completion_tokens: int | None


def get_cache_path(base_url: str, model: str, request: ChatRequest) -> Path:
    """Return the path of the cache entry for `request` to `model` at `base_url`."""
    key = json.dumps([base_url.rstrip("/"), model, request.prompt, request.schema, request.name])
    return get_cache_directory() / "replies" / f"{compute_sha256(key.encode())}.json"


def read_cached_response(path: Path) -> ChatResponse | None:
    """Return the response cached at `path`, or `None` if the entry is missing or corrupt."""
    try:
        record = json.loads(path.read_bytes())
    except OSError, ValueError:
        return None
    match record:
        case [str(), str(), int() | None, int() | None]:
            return ChatResponse(*record)
    return None


def write_cached_response(path: Path, response: ChatResponse) -> None:
    """Cache `response` at `path`. A write error is only logged, because the response is still usable."""
    try:
        write_text(path, json.dumps(response))
    except OSError as error:
        log.warning(
            f"Cannot cache a response in {path.parent} ({error.strerror}). "
            "Repeating the command will send the request again."
        )
