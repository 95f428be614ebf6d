import socket
from urllib.parse import urlsplit

import pytest

from pcp_train.review import app


def test_every_request_needs_the_token_a_loopback_host_and_the_same_origin(client):
    origin = f"http://{urlsplit(client.url).netloc}"
    assert urlsplit(client.url).hostname == "127.0.0.1"
    for path in "", "main.js", "api/annotation/current":
        assert client.get(client.url + path, headers={"Origin": origin}).status_code == 200
        assert client.get(client.url + path, headers={"Host": "localhost:9000"}).status_code == 200
        assert client.get(f"{origin}/{path}").status_code == 403
        assert client.get(f"{origin}/{'0' * 32}/{path}").status_code == 403
        for headers in (
            {"Host": "example.invalid"},
            {"Host": "localhost.example.invalid"},
            {"Origin": "http://example.invalid"},
            {"Origin": "http://127.0.0.1:1"},
            {"Origin": "null"},
        ):
            assert client.get(client.url + path, headers=headers).status_code == 403
    assert "default-src 'none'" in client.get(client.url).headers["Content-Security-Policy"]


def test_invalid_requests_get_a_client_error_and_save_nothing(client):
    item = client.fetch_json("annotation/current")
    client.fetch_json("cases")
    for path in "annotation/7", "annotation/7/image", "cases/100/image", "cases/-1/image", "concepts/99":
        assert client.get(path).status_code == 404
    assert client.get(f"{client.url}..%2Fapp.py").status_code == 404
    assert client.get("cases?order=none").status_code == 404
    assert client.get("cases?page=-1").status_code == 400
    for body in b"{", b"[]", b'{"answers": {"a": 1}}':
        assert client.post("annotation/0", content=body).status_code == 400
    assert client.save_answers(item, {"no such question": "yes"}).status_code == 422
    assert client.save_answers(item | {"key": "outdated"}, {}).status_code == 409
    assert not [*client.directory.glob("*.csv")]


def test_an_upload_over_the_limit_is_refused_before_it_is_sent(client):
    url = urlsplit(client.url)
    with socket.create_connection((url.hostname, url.port), timeout=30) as connection:
        length = app.MAX_UPLOAD_MEGABYTES * 10**6 + 1
        head = (
            f"POST {url.path}api/uploads HTTP/1.1\r\nHost: {url.netloc}\r\nContent-Length: {length}\r\n\r\n"
        )
        connection.sendall(head.encode())
        assert connection.recv(100).startswith(b"HTTP/1.1 413")


@pytest.mark.parametrize("content", [b"", b"not an image"])
def test_an_unreadable_upload_gets_a_message(client, content):
    response = client.post("uploads", content=content)
    assert response.status_code == 422
    assert "the dropped file" in response.text
