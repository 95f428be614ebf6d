"""A client for OpenAI and compatible servers: credentials, retries and error messages."""

import logging
import os
import re
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import CancelledError
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self
from urllib.parse import urlsplit

lazy import openai

from pcp_priors.errors import InputError
from pcp_priors.llm.cache import ChatResponse, get_cache_path, read_cached_response, write_cached_response
from pcp_priors.llm.parsing import InvalidResponseError
from pcp_priors.llm.prompts import ChatRequest
from pcp_priors.llm.protocol import (
    TruncatedResponseError,
    is_prompt_truncated,
    parse_completion_text,
    parse_error_message,
    parse_excess_tokens,
    parse_token_usage,
)
lazy from pcp_priors.llm.transport import ChatTransport

log = logging.getLogger(__name__)

OPENAI_BASE_URL = "https://api.openai.com/v1"
MAX_ATTEMPTS = 3  # to get a valid response
MAX_RETRIES = 4  # after a rate limit, a timeout or a server error
CONNECT_TIMEOUT_SECONDS = 10
MAX_TIMEOUT_SECONDS = 86_400
MIN_SECRET_LENGTH = 8  # a shorter key is a placeholder such as "none", which may occur in a concept's name

# Groq counts the whole token budget against a per-minute limit as low as 6,000, so the first budget is small.
REASONING_TOKENS = 4096
MIN_TOKENS_AFTER_TRUNCATION = 16_384

# Each sequence is tried in order until the server accepts the request. `None` omits the parameter.
RESPONSE_FORMATS = ("json_schema", "json_object", None)
OPENAI_TOKEN_PARAMETERS = ("max_completion_tokens", "max_tokens", None)
# Ollama silently ignores `max_completion_tokens`, whereas a server that lacks `max_tokens` reports an error.
COMPATIBLE_TOKEN_PARAMETERS = ("max_tokens", "max_completion_tokens", None)

FORMAT_ERROR_PATTERN = re.compile("response_format|schema|grammar", re.IGNORECASE)
KEY_ERROR_PATTERN = re.compile("api.key|authorization header", re.IGNORECASE)


@dataclass(frozen=True)
class Server:
    """Connection settings. `OPENAI_API_KEY` is sent only to the server in `OPENAI_BASE_URL`.

    Attributes:
        base_url: URL of an OpenAI-compatible API. Defaults to `OPENAI_BASE_URL`, or OpenAI if that is unset.
        parallel: Maximum number of concurrent requests.
        timeout: Seconds to wait for one response.
    """

    base_url: str | None = None
    parallel: int = 4
    timeout: float = 300

    def __post_init__(self) -> None:
        if self.parallel < 1:
            raise InputError(f"parallel (--parallel) must be at least 1, got {self.parallel}.")
        if not 0 < self.timeout <= MAX_TIMEOUT_SECONDS:
            raise InputError(
                f"timeout (--timeout) must be above 0 and at most {MAX_TIMEOUT_SECONDS:,} seconds, "
                f"got {self.timeout}."
            )


class ChatClient:
    """A thread-safe connection to the model named `model` on `server`."""

    def __init__(self, model: str, server: Server) -> None:
        key_url = os.environ.get("OPENAI_BASE_URL") or OPENAI_BASE_URL
        self._model = model
        self._base_url = server.base_url or key_url
        self._timeout = server.timeout
        self.origin = _parse_origin(self._base_url)
        is_trusted = self.origin == _parse_origin(key_url)
        is_openai = self.origin == _parse_origin(OPENAI_BASE_URL)
        self._api_key = os.environ.get("OPENAI_API_KEY", "").strip() if is_trusted else ""
        if is_openai and not self._api_key:
            raise InputError(
                "OpenAI requires an API key: set OPENAI_API_KEY and leave OPENAI_BASE_URL unset. Or pass "
                "base_url (--base-url) for your own server, or use `generate --prompt`, which needs no key."
            )
        if not all("!" <= character <= "~" for character in self._api_key):
            raise InputError("OPENAI_API_KEY contains whitespace or a non-ASCII character. Copy it again.")
        self._client = openai.OpenAI(
            base_url=self._base_url,
            api_key=self._api_key or "none",
            timeout=openai.Timeout(server.timeout, connect=CONNECT_TIMEOUT_SECONDS),
            max_retries=MAX_RETRIES,
            http_client=openai.DefaultHttpxClient(
                follow_redirects=False, transport=ChatTransport(is_trusted)
            ),
        )
        self._response_formats: tuple[str | None, ...] = RESPONSE_FORMATS
        self._token_parameters: tuple[str | None, ...] = (
            OPENAI_TOKEN_PARAMETERS if is_openai else COMPATIBLE_TOKEN_PARAMETERS
        )
        self._min_token_budget = 0
        self._success_count = 0
        self._cancelled = threading.Event()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._client.close()

    def cancel_requests(self) -> None:
        """Send no further requests. Those in flight complete and are cached."""
        self._cancelled.set()

    def has_cached_response(self, request: ChatRequest) -> bool:
        """Return whether the cache contains a response to `request`."""
        return read_cached_response(get_cache_path(self._base_url, self._model, request)) is not None

    def fetch_response[T](self, request: ChatRequest, parse: Callable[[str], T]) -> tuple[T, ChatResponse]:
        """Return a valid response from the cache or the server.

        Args:
            request: The prompt and the schema of its response.
            parse: Converts the response text. If it raises `InvalidResponseError`, the request is repeated
                with the error message appended.

        Returns:
            The result of `parse`, and the response.

        Raises:
            InputError: The request was rejected or truncated, or `MAX_ATTEMPTS` responses were invalid.
        """
        cache_path = get_cache_path(self._base_url, self._model, request)
        if response := read_cached_response(cache_path):
            with suppress(InvalidResponseError):
                return parse(response.text), response

        prompt = request.prompt
        token_budget = max(REASONING_TOKENS + request.expected_tokens, self._min_token_budget)
        was_truncated = False
        usages = []
        for attempt in range(1, MAX_ATTEMPTS + 1):
            try:
                body = self._post_completion(request, prompt, token_budget)
                usages.append(parse_token_usage(body))
                text = self._redact_key(parse_completion_text(body))
                result = parse(text)
            except InvalidResponseError as error:
                reason = self._redact_key(str(error))
                if isinstance(error, TruncatedResponseError):
                    token_budget = max(2 * token_budget, MIN_TOKENS_AFTER_TRUNCATION)
                    was_truncated = True
                prompt = f"{request.prompt}\n\nAn earlier reply could not be used: {reason}. Answer in full."
                if attempt < MAX_ATTEMPTS:
                    log.info(f"Retrying {request.name}: {reason}.")
            else:
                if was_truncated:  # later requests would be truncated too, and each attempt is billed
                    self._min_token_budget = token_budget
                prompt_tokens, completion_tokens = map(_compute_token_total, zip(*usages, strict=True))
                response = ChatResponse(prompt, text, prompt_tokens, completion_tokens)
                write_cached_response(cache_path, response)
                log.info(f"Received {request.name}.")
                return result, response
        raise InputError(
            f'"{self._model}" returned no valid response for {request.name} in {MAX_ATTEMPTS} attempts. '
            f"Last error: {reason}. Run the command again (valid responses are cached), or use a more "
            "capable model."
        )

    def _post_completion(self, request: ChatRequest, prompt: str, token_budget: int) -> bytes:
        """Return the response body. Parameters that the server rejects are replaced or omitted."""
        response_formats = self._response_formats
        token_parameters = self._token_parameters
        was_reduced = False
        while not self._cancelled.is_set():
            options = _build_format_options(response_formats[0], request.schema)
            if token_parameters[0]:
                options[token_parameters[0]] = token_budget
            previous_success_count = self._success_count
            try:
                response = self._client.chat.completions.with_raw_response.create(
                    model=self._model, messages=[{"role": "user", "content": prompt}], **options
                )
            except openai.APIConnectionError as error:
                raise self._translate_connection_error(error) from None
            except openai.APIStatusError as error:
                status = error.status_code
                message = parse_error_message(error.response.content)
                if excess_tokens := parse_excess_tokens(message):
                    token_budget -= excess_tokens
                    if not was_reduced and token_budget >= request.expected_tokens:
                        was_reduced = True
                        continue
                elif status == 429 and self._success_count > previous_success_count:
                    continue  # concurrent requests consumed the quota, so it is being replenished
                elif _is_parameter_error(status, message):
                    if token_parameters[0] and ("tokens" in message.lower() or not response_formats[0]):
                        token_parameters = token_parameters[1:]
                        continue
                    if response_formats[0]:
                        response_formats = response_formats[1:]
                        continue
                # `from None`, because the original exception may quote the key.
                raise self._translate_status_error(status, message) from None
            if is_prompt_truncated(response.http_response.content, prompt):
                raise InputError(
                    f"{self.origin} truncated the prompt for {request.name} ({len(prompt):,} characters) to "
                    "its context length. Restart Ollama with a larger OLLAMA_CONTEXT_LENGTH, such as 32768, "
                    "or shorten the descriptions in the concept file."
                )
            self._response_formats = response_formats
            self._token_parameters = token_parameters
            self._success_count += 1
            return response.http_response.content
        raise CancelledError

    def _translate_connection_error(self, error: openai.APIConnectionError) -> InputError:
        if isinstance(error, openai.APITimeoutError):
            return InputError(
                f"{self.origin} did not respond within {self._timeout:g} s, or accept a connection within "
                f"{CONNECT_TIMEOUT_SECONDS} s. Increase timeout (--timeout) or check the network, then run "
                "the command again: valid responses are cached."
            )
        return InputError(
            f"{self.origin} is unreachable. Check base_url (--base-url), the network, and that the server "
            "is running."
        )

    def _translate_status_error(self, status: int, message: str) -> InputError:
        retry_hint = "Run the command again later: valid responses are cached."
        if _is_key_error(status, message) and self._api_key:
            cause = f'rejected the API key. Check OPENAI_API_KEY, and that it has access to "{self._model}".'
        elif _is_key_error(status, message):
            cause = (
                "requires an API key. Set OPENAI_API_KEY to the key and OPENAI_BASE_URL to the server's URL: "
                "the key is sent to no other server."
            )
        elif status == 413 or parse_excess_tokens(message):
            cause = (
                "rejected the request as too large for the account's token limit. Shorten the descriptions "
                "in the concept file, use a model with a higher limit, or use `generate --prompt`."
            )
        elif status == 404:
            cause = f'has no model "{self._model}". Check the name, and the URL (it usually ends in /v1).'
        elif status == 429:
            cause = (
                "reports a rate limit or an exhausted quota. Reduce parallel (--parallel) or check the "
                f"account. {retry_hint}"
            )
        elif status >= 500:
            cause = f"reports a server error. {retry_hint}"
        else:
            cause = f'rejected the request. Check the URL and the model name "{self._model}".'
        return InputError(f"{self.origin} {cause}\nHTTP {status}: {self._redact_key(message)[:400]}")

    def _redact_key(self, text: str) -> str:
        return text.replace(self._api_key, "[key]") if len(self._api_key) >= MIN_SECRET_LENGTH else text


def _build_format_options(response_format: str | None, schema: dict[str, Any]) -> dict[str, Any]:
    if response_format == "json_schema":
        json_schema = {"name": "reply", "strict": True, "schema": schema}
        return {"response_format": {"type": response_format, "json_schema": json_schema}}
    return {"response_format": {"type": response_format}} if response_format else {}


def _is_key_error(status: int, message: str) -> bool:
    """Gemini reports an invalid key with status 400."""
    return status in (401, 403) or (status == 400 and bool(KEY_ERROR_PATTERN.search(message)))


def _is_parameter_error(status: int, message: str) -> bool:
    if status >= 500:
        return bool(FORMAT_ERROR_PATTERN.search(message))
    return status in (400, 422) and not _is_key_error(status, message)


def _compute_token_total(counts: Iterable[int | None]) -> int | None:
    reported_counts = [count for count in counts if count is not None]
    return sum(reported_counts) if reported_counts else None


def _parse_origin(url: str) -> str:
    """Return the scheme, host and port of `url`. They decide where the key is sent, and are safe to log."""
    with suppress(KeyError, ValueError):
        parts = urlsplit(url)
        default_port = {"http": 80, "https": 443}[parts.scheme]
        if parts.hostname and url.isprintable():
            port_suffix = "" if parts.port in (None, default_port) else f":{parts.port}"
            return f"{parts.scheme}://{parts.hostname}{port_suffix}"
    raise InputError(
        "base_url (--base-url) or OPENAI_BASE_URL is not an HTTP URL such as http://localhost:8080/v1."
    )
