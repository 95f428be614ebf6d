import time
from contextlib import ExitStack, contextmanager

import httpx2
import pytest

from pcp_train.review.server import serve_review

TIMEOUT_SECONDS = 120


class ReviewClient(httpx2.Client):
    """A scripted reader."""

    def __init__(self, server):
        super().__init__(base_url=f"{server.url}api/", timeout=TIMEOUT_SECONDS, trust_env=False)
        self.url = server.url
        self.directory = server.answers_directory

    def fetch_json(self, path, method="GET", **options):
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while time.monotonic() < deadline:
            response = self.request(method, path, **options).raise_for_status()
            result = response.json()
            is_running = not result.get("is_complete", True) or result.get("status") == "running"
            if response.status_code == 200 and not is_running:
                return result
            time.sleep(0.05)
        raise TimeoutError(path)

    def save_answers(self, item, answers, is_finished=True):
        message = {"key": item["key"], "answers": answers, "is_finished": is_finished}
        return self.post(f"annotation/{item['position']}", json=message)

    def answer_images(self, count, choose_index=lambda position: position % 2):
        questions = self.fetch_json("annotation/form")["questions"]
        for _ in range(count):
            item = self.fetch_json("annotation/current")
            index = choose_index(item["position"])
            answers = {each["column"]: each["answers"][index]["name"] for each in questions}
            self.save_answers(item, answers).raise_for_status()

    def finish_run(self):
        self.post("finish").raise_for_status()
        state = self.fetch_json("finish")
        assert state["status"] == "done", state
        return state


@pytest.fixture
def open_review(tmp_path, default_run):
    """A context manager that serves a run, by default `default_run`, with a fixed order of images."""

    @contextmanager
    def open_client(run=default_run.folder, **options):
        answers = tmp_path / "answers"
        if not answers.exists():
            answers.mkdir()
            (answers / "review.json").write_text('{"format_version": 2, "seed": 1}')
        options = {"reader": "Dr. Who", "answers": answers, "port": 0, "device": "cpu"} | options
        with serve_review(run, **options) as server, ReviewClient(server) as client:
            yield client

    return open_client


@pytest.fixture
def start_review(open_review):
    """Like `open_review`, but the server stops when the test ends."""
    with ExitStack() as stack:
        yield lambda *arguments, **options: stack.enter_context(open_review(*arguments, **options))


@pytest.fixture
def client(start_review):
    return start_review()
