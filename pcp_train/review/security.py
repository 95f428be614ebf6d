"""Access control: every request needs a loopback Host, a matching Origin and the token."""

import re
import secrets

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

# Any port is allowed, because an SSH tunnel may use another than the server.
LOOPBACK_HOST = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:[0-9]{1,5})?")
RESPONSE_HEADERS = frozendict(
    {
        "Content-Security-Policy": (
            "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
            "img-src 'self' blob: data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
            "require-trusted-types-for 'script'"
        ),
        "Cache-Control": "no-store",  # keeps patients' images out of the browser's disk cache
        "Cross-Origin-Resource-Policy": "same-origin",
        "Referrer-Policy": "same-origin",
        "X-Content-Type-Options": "nosniff",
    }
)


class AccessMiddleware:
    """Passes a request to `app` only if its path starts with `token`.

    The token is not a cookie, because a browser sends cookies to every port of a host.
    """

    def __init__(self, app: ASGIApp, token: str) -> None:
        self._app = app
        self._token = token.encode()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(RESPONSE_HEADERS)
            await send(message)

        error = self._find_access_error(scope)
        app = PlainTextResponse(error, 403) if error else self._app
        await app(scope, receive, send_with_headers)

    def _find_access_error(self, scope: Scope) -> str | None:
        headers = Headers(scope=scope)
        host = headers.get("host", "")
        if not LOOPBACK_HOST.fullmatch(host):
            return "The Host header must be 127.0.0.1 or localhost. Reach a remote server by an SSH tunnel."
        if headers.get("origin", f"http://{host}") != f"http://{host}":
            return "Requests from another origin are refused."
        token = scope["path"].removeprefix("/").partition("/")[0]
        if not secrets.compare_digest(token.encode(errors="replace"), self._token):
            return "The token is missing or outdated. Open the address that `pcp-train review` printed."
        return None
