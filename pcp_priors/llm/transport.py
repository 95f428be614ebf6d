"""The HTTP transport under the `openai` client."""

from typing import override

import httpx2

from pcp_priors.llm.parsing import InvalidResponseError
from pcp_priors.llm.protocol import parse_retry_delay

MAX_RESPONSE_MEGABYTES = 10
NON_CREDENTIAL_HEADERS = frozenset(
    {"host", "accept", "accept-encoding", "content-length", "content-type", "user-agent"}
)
BODY_ENCODING_HEADERS = ("content-encoding", "content-length", "transfer-encoding")


class ChatTransport(httpx2.BaseTransport):
    """Limits the size of responses, and copies a retry delay from the body to the `Retry-After` header.

    Args:
        send_credentials: If false, remove every header that may contain a credential. The `openai` package
            reads an organization, a project and arbitrary headers from environment variables.
    """

    def __init__(self, send_credentials: bool) -> None:
        self._send_credentials = send_credentials
        self._client = httpx2.Client()  # unlike `HTTPTransport`, a client honors HTTPS_PROXY and NO_PROXY

    @override
    def handle_request(self, request: httpx2.Request) -> httpx2.Response:
        if not self._send_credentials:
            request = _remove_credentials(request)
        response = self._client.send(request, stream=True)
        try:
            body = _read_limited_body(response)
        finally:
            response.close()

        headers = response.headers.copy()
        for name in BODY_ENCODING_HEADERS:  # `body` is already decoded
            headers.pop(name, None)
        if response.is_error and (delay := parse_retry_delay(body)) is not None:
            headers.setdefault("retry-after", str(delay))
        return httpx2.Response(response.status_code, headers=headers, content=body)

    @override
    def close(self) -> None:
        self._client.close()


def _remove_credentials(request: httpx2.Request) -> httpx2.Request:
    """Return a copy, because `openai` reads its own headers from the original after the response."""
    headers = {name: value for name, value in request.headers.items() if name in NON_CREDENTIAL_HEADERS}
    return httpx2.Request(
        request.method, request.url, headers=headers, content=request.read(), extensions=request.extensions
    )


def _read_limited_body(response: httpx2.Response) -> bytes:
    body = bytearray()
    for chunk in response.iter_bytes():
        body += chunk
        if len(body) > MAX_RESPONSE_MEGABYTES * 10**6:
            raise InvalidResponseError(f"the response exceeds the limit of {MAX_RESPONSE_MEGABYTES} MB")
    return bytes(body)
