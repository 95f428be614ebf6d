import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

CONCEPT_FILE = """\
images: photographs of moles
classes:
  - {name: nevus, aliases: [nv], description: a benign mole}
  - {name: melanoma, parent: cancer}
groups:
  - name: network
    kind: exactly_one
    concepts: [{name: typical, description: "thin, even lines"}, atypical]
  - {name: streaks, kind: at_most_one, concepts: [regular, irregular]}
  - concepts: [veil]
"""
CONCEPT_IDS = ("network:typical", "network:atypical", "streaks:regular", "streaks:irregular", "veil")
COUNTS = {"nevus": (60, 40, 20, 10, 5), "melanoma": (10, 90, 5, 40, 75)}


class MockChatServer(ThreadingHTTPServer):
    """An OpenAI-compatible server on loopback, which records the requests that it receives.

    It sends `queued_responses` first, and then the result of `respond(request_body)`. A response is a message
    text, a choice (dict), or a tuple of status, body and optional headers.
    """

    api_key = "sk-secret-0123456789"

    def __init__(self):
        super().__init__(("127.0.0.1", 0), MockChatHandler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.request_bodies = []
        self.request_headers = []
        self.queued_responses = []
        self.respond = self.build_counts
        self.default_headers = {"content-type": "application/json", "retry-after-ms": "1"}

    @property
    def prompts(self):
        return [body["messages"][0]["content"] for body in self.request_bodies]

    @staticmethod
    def build_counts(body, **overrides):
        """Return a valid response for the class of `CONCEPT_FILE` that the request `body` names."""
        label = "nevus" if 'class "nevus"' in body["messages"][0]["content"] else "melanoma"
        return json.dumps({label: dict(zip(CONCEPT_IDS, COUNTS[label], strict=True)) | overrides})

    @staticmethod
    def build_error(status, message):
        return status, json.dumps({"error": {"message": message}})

    def handle_error(self, request, client_address):
        pass  # the client closes the connection after a timeout


class MockChatHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        server = self.server
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        server.request_bodies.append(body)
        server.request_headers.append({name.lower(): value for name, value in self.headers.items()})
        response = server.queued_responses.pop(0) if server.queued_responses else server.respond(body)
        if not isinstance(response, tuple):
            choice = {"message": {"content": response}} if isinstance(response, str) else response
            usage = {"prompt_tokens": 100, "completion_tokens": 10}
            response = 200, json.dumps({"choices": [{"finish_reason": "stop"} | choice], "usage": usage})
        status, content, *headers = response
        self.send_response(status)
        for header in (*server.default_headers.items(), *headers):
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(content if isinstance(content, bytes) else content.encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def concept_file(write_file):
    return write_file("concepts.yaml", CONCEPT_FILE)


@pytest.fixture
def expected_priors():
    """The table that `MockChatServer.build_counts` describes."""
    return [[count / 100 for count in row] for row in COUNTS.values()]


@pytest.fixture
def start_server():
    servers = []

    def start_mock_server():
        server = MockChatServer()
        servers.append(server)
        threading.Thread(target=server.serve_forever, args=[0.005], daemon=True).start()
        return server

    yield start_mock_server
    for server in servers:
        server.shutdown()
        server.server_close()


@pytest.fixture
def server(start_server, monkeypatch, tmp_path):
    """The server in `OPENAI_BASE_URL`. It also replaces OpenAI's URL, so every request stays on loopback."""
    server = start_server()
    monkeypatch.setattr("pcp_priors.llm.client.OPENAI_BASE_URL", server.url)
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    monkeypatch.setenv("OPENAI_API_KEY", server.api_key)
    monkeypatch.setenv("PCP_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "*")
    return server


@pytest.fixture
def provider(server, start_server, monkeypatch):
    """A server in `OPENAI_BASE_URL` that is not OpenAI."""
    provider = start_server()
    monkeypatch.setenv("OPENAI_BASE_URL", provider.url)
    return provider
