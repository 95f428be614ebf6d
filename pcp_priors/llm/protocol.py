"""Response bodies of the chat completions API, in the variants that OpenAI-compatible providers send."""

import json
import re
from typing import Any, NamedTuple

from pcp_priors.llm.parsing import InvalidResponseError
from pcp_priors.text import replace_surrogates

TRUNCATION_REASONS = ("length", "model_length")  # Mistral reports a full context window as "model_length"
RETRY_DELAY_PATTERN = re.compile(rb'"retryDelay"\s*:\s*"(\d{1,9})(?:\.\d+)?s"')
TOKEN_LIMIT_PATTERN = re.compile(r"Limit (\d{1,9}), Requested (\d{1,9})")
MAX_CHARACTERS_PER_TOKEN = 6  # English prose averages about 4
MIN_TRUNCATED_PROMPT_TOKENS = 1000  # about half of Ollama's smallest default context length


class TruncatedResponseError(InvalidResponseError):
    """The model reached the token limit before the end of its response."""


class TokenUsage(NamedTuple):
    prompt_tokens: int | None
    completion_tokens: int | None


def parse_completion_text(body: bytes) -> str:
    """Return the text of the chat completion in `body`, without the model's reasoning.

    Raises:
        InvalidResponseError: The completion is malformed, truncated, empty or a refusal.
    """
    match _load_json(body):
        case {"choices": [dict(choice), *_]}:
            finish_reason = str(choice.get("finish_reason"))
        case None:
            raise InvalidResponseError("the response body is not valid JSON")
        case _:
            raise InvalidResponseError("the response body is not a chat completion")
    if finish_reason in TRUNCATION_REASONS:
        raise TruncatedResponseError("it was truncated at the token limit")
    if finish_reason.startswith("content_filter"):
        raise InvalidResponseError("a content filter blocked it")

    match choice.get("message"):
        case {"refusal": str(reason)} if reason:
            raise InvalidResponseError(f"the model refused ({reason})")
        case {"content": str(content)}:
            text = content
        case {"content": list(chunks)}:  # Mistral
            text = "".join(map(_get_chunk_text, chunks))
        case _:
            text = ""
    if not text.strip():
        raise InvalidResponseError("it is empty")
    return replace_surrogates(text)


def parse_token_usage(body: bytes) -> TokenUsage:
    """Return the token counts that the chat completion in `body` reports, with `None` for a missing one."""
    match _load_json(body):
        case {"usage": dict(usage)}:
            counts = (usage.get(name) for name in TokenUsage._fields)
            return TokenUsage(*(count if isinstance(count, int) else None for count in counts))
    return TokenUsage(None, None)


def is_prompt_truncated(body: bytes, prompt: str) -> bool:
    """Return whether `body` is a completion for which Ollama read only a part of `prompt`.

    Ollama's `prompt_tokens` includes cached tokens. Other servers may omit them, as some of Ollama's earlier
    releases did, so their counts and very low ones are no evidence.
    """
    match _load_json(body):
        case {"system_fingerprint": "fp_ollama", "usage": {"prompt_tokens": int(count)}}:
            return MIN_TRUNCATED_PROMPT_TOKENS <= count < len(prompt) / MAX_CHARACTERS_PER_TOKEN
    return False


def parse_error_message(body: bytes) -> str:
    """Return the message of the error response `body`, or the entire body if it has no message field."""
    match _load_json(body):
        case (
            {"error": {"message": str(message)}}  # OpenAI, Groq, Ollama
            | [{"error": {"message": str(message)}}, *_]  # Gemini
            | {"message": str(message)}  # Mistral
        ):
            return message
    return " ".join(body.decode(errors="replace").split())


def parse_retry_delay(body: bytes) -> int | None:
    """Return the seconds to wait according to Gemini's error response `body`, or `None`."""
    match = RETRY_DELAY_PATTERN.search(body)
    return int(match[1]) + 1 if match else None  # Gemini rounds down: 10.7 s is sent as "10s"


def parse_excess_tokens(message: str) -> int:
    """Return by how many tokens the error `message` says one request exceeds the per-minute limit, or 0."""
    match = TOKEN_LIMIT_PATTERN.search(message)
    return max(int(match[2]) - int(match[1]), 0) if match else 0


def _get_chunk_text(chunk: object) -> str:
    match chunk:
        case {"type": "text", "text": str(text)}:
            return text
    return ""


def _load_json(body: bytes) -> Any:
    try:
        return json.loads(body)
    except ValueError, RecursionError:
        return None
