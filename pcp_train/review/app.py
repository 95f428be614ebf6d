"""The HTTP routes. Those under api/annotation/ are blind: they return no class, prediction or file name."""

import json
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from PIL import Image
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp

from pcp_priors import InputError, Kind, PriorTable
from pcp_train.hierarchy import get_diagnoses
from pcp_train.review.answers import CANNOT_TELL
from pcp_train.review.browsing import Browser, CaseQuery
from pcp_train.review.errors import NotFoundError, TaskPendingError
from pcp_train.review.finishing import Finisher
from pcp_train.review.reviewed_run import encode_png
from pcp_train.review.security import AccessMiddleware
from pcp_train.review.sequence import AnnotationSequence
from pcp_train.review.verification import Verifier
from pcp_train.review.worker import Worker

STATIC_DIRECTORY = Path(__file__).with_name("static")
MAX_UPLOAD_MEGABYTES = 100
THUMBNAIL_SIZE = 448  # pixels


class Api:
    """The handlers. Each takes a request and its body, and returns a JSON value or an image."""

    def __init__(self, sequence: AnnotationSequence, worker: Worker) -> None:
        self.sequence = sequence
        self.verifier = Verifier(sequence, worker)
        self.browser = Browser(sequence, self.verifier, worker)
        self.finisher = Finisher(sequence, worker)

    def get_form(self, request: Request, body: bytes) -> Any:
        return {
            "reader": self.sequence.reader,
            "cannot_tell": CANNOT_TELL,
            "max_upload_megabytes": MAX_UPLOAD_MEGABYTES,
            "questions": describe_questions(self.sequence.run.table),
        }

    def get_current_item(self, request: Request, body: bytes) -> Any:
        return self.sequence.describe_item(self.sequence.get_current_position())

    def get_item(self, request: Request, body: bytes) -> Any:
        return self.sequence.describe_item(request.path_params["position"])

    def get_item_image(self, request: Request, body: bytes) -> Any:
        run = self.sequence.run
        digest = self.sequence.get_digest(request.path_params["position"])
        return run.render_image(run.indices_by_digest[digest], None)

    def save_item(self, request: Request, body: bytes) -> Any:
        position, message = request.path_params["position"], _parse_message(body)
        if message.get("key") != self.sequence.compute_key(self.sequence.get_digest(position)):
            raise HTTPException(409, "These answers are for another image. Reload the page.")
        self.sequence.save_answers(position, message["answers"], message.get("is_finished") is True)
        return self.sequence.describe_item(position)

    def get_vocabulary(self, request: Request, body: bytes) -> Any:
        table = self.sequence.run.table
        concepts = [
            {"id": each.id, "description": each.description or each.group_description}
            for each in table.concepts
        ]
        return {"classes": get_diagnoses(table), "concepts": concepts}

    def list_cases(self, request: Request, body: bytes) -> Any:
        query = CaseQuery(
            _get_index_parameter(request, "label"),
            _get_index_parameter(request, "concept"),
            bool(request.query_params.get("mistakes")),
            request.query_params.get("order") or CaseQuery.order,
            _get_index_parameter(request, "page") or 0,
        )
        return self.browser.list_cases(query)

    def explain_case(self, request: Request, body: bytes) -> Any:
        return self.browser.explain_case(request.path_params["id"], _parse_message(body)["answers"])

    def get_case_image(self, request: Request, body: bytes) -> Any:
        return self.browser.render_case(request.path_params["id"], None)

    def get_case_thumbnail(self, request: Request, body: bytes) -> Any:
        return self.browser.render_case(request.path_params["id"], THUMBNAIL_SIZE)

    def get_case_map(self, request: Request, body: bytes) -> Any:
        return self.browser.render_map(request.path_params["id"], request.path_params["concept"])

    def add_upload(self, request: Request, body: bytes) -> Any:
        return {"id": self.browser.add_upload(body)}

    def get_concept(self, request: Request, body: bytes) -> Any:
        label = _get_index_parameter(request, "label")
        return self.browser.describe_concept(request.path_params["concept"], label)

    def get_results(self, request: Request, body: bytes) -> Any:
        return self.verifier.describe_results()

    def get_finish_state(self, request: Request, body: bytes) -> Any:
        return self.finisher.describe_state()

    def start_finish(self, request: Request, body: bytes) -> Any:
        self.finisher.start_run()
        return self.finisher.describe_state()


@contextmanager
def open_app(sequence: AnnotationSequence, worker: Worker, token: str) -> Iterator[ASGIApp]:
    """Yield the app for `sequence`, which serves the paths below /`token`/. `worker` runs slow tasks."""
    api = Api(sequence, worker)
    handlers: list[tuple[str, str, Callable[[Request, bytes], Any]]] = [
        ("GET", "health", lambda request, body: {}),
        ("GET", "annotation/form", api.get_form),
        ("GET", "annotation/current", api.get_current_item),
        ("GET", "annotation/{position:int}", api.get_item),
        ("POST", "annotation/{position:int}", api.save_item),
        ("GET", "annotation/{position:int}/image", api.get_item_image),
        ("GET", "vocabulary", api.get_vocabulary),
        ("GET", "cases", api.list_cases),
        ("POST", "cases/{id}/explanation", api.explain_case),
        ("GET", "cases/{id}/image", api.get_case_image),
        ("GET", "cases/{id}/thumbnail", api.get_case_thumbnail),
        ("GET", "cases/{id}/maps/{concept:int}", api.get_case_map),
        ("POST", "uploads", api.add_upload),
        ("GET", "concepts/{concept:int}", api.get_concept),
        ("GET", "results", api.get_results),
        ("GET", "finish", api.get_finish_state),
        ("POST", "finish", api.start_finish),
    ]
    routes = [_build_route(method, f"/api/{path}", handler, worker) for method, path, handler in handlers]
    app = Starlette(
        routes=[
            Mount(
                f"/{token}", routes=[*routes, Mount("/", StaticFiles(directory=STATIC_DIRECTORY, html=True))]
            )
        ],
        max_body_size=MAX_UPLOAD_MEGABYTES * 10**6,
    )
    with closing(api.browser):
        yield AccessMiddleware(app, token)


def describe_questions(table: PriorTable) -> list[dict[str, Any]]:
    """Return the questions of `table`, with their answers and descriptions."""
    questions = []
    for variable in table.variables:
        concepts = [table.concepts[index] for index in variable.members]
        first = concepts[0]
        is_binary = variable.kind is Kind.INDEPENDENT
        descriptions = {} if is_binary else {each.name: each.description for each in concepts}
        questions.append(
            {
                "column": variable.column,
                "section": first.group if is_binary else "",
                "section_description": first.group_description if is_binary else "",
                "title": first.name if is_binary else first.group,
                "description": first.description if is_binary else first.group_description,
                "is_binary": is_binary,
                "answers": [
                    {"name": name, "description": descriptions.get(name, "")}
                    for name in table.get_answer_names(variable)
                ],
            }
        )
    return questions


def _build_route(method: str, path: str, handler: Callable[[Request, bytes], Any], worker: Worker) -> Route:
    def build_response(request: Request, body: bytes) -> Response:
        try:
            result = handler(request, body)
        except TaskPendingError:
            return JSONResponse({"progress": worker.status}, 202)
        except InputError as error:
            raise HTTPException(422, str(error)) from error
        except OSError as error:
            raise HTTPException(507, f"The server's disk failed: {error.strerror}.") from error
        except NotFoundError as error:
            raise HTTPException(
                404, "This item does not exist, or is hidden until it is answered."
            ) from error
        if isinstance(result, Image.Image):
            return Response(encode_png(result), media_type="image/png")
        return JSONResponse(result)

    async def handle_request(request: Request) -> Response:
        return await run_in_threadpool(build_response, request, await request.body())

    return Route(path, handle_request, methods=[method])


def _parse_message(body: bytes) -> dict[str, Any]:
    """Return the JSON object in `body`, whose `answers` must map strings to strings."""
    try:
        message = json.loads(body)
    except ValueError as error:
        raise HTTPException(400, "The request body is not JSON.") from error
    answers = message.get("answers") if isinstance(message, dict) else None
    if not isinstance(answers, dict) or not all(isinstance(answer, str) for answer in answers.values()):
        raise HTTPException(400, 'The request body needs "answers": an object whose values are strings.')
    return message


def _get_index_parameter(request: Request, name: str) -> int | None:
    if not (value := request.query_params.get(name)):
        return None
    if not (value.isdecimal() and len(value) < 10):
        raise HTTPException(400, f"{name} must be an index.")
    return int(value)
