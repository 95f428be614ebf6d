"""Drafts a concept file with a language model, from the class names."""

import json
from collections.abc import Sequence

from pcp_priors.concept_file import build_vocabulary
from pcp_priors.concepts import Vocabulary
from pcp_priors.errors import InputError
from pcp_priors.io.documents import Document, parse_json
from pcp_priors.llm.client import ChatClient, Server
from pcp_priors.llm.parsing import InvalidResponseError, extract_json_objects
from pcp_priors.llm.prompts import build_draft_request


def draft_concepts(
    model: str, images: str, classes: Sequence[str], server: Server | None = None
) -> Vocabulary:
    """Request concept groups that distinguish the classes. The response is cached.

    Args:
        model: Name of the model on the server.
        images: The kind of image, such as "frontal chest radiographs".
        classes: The class names.
        server: Connection settings. Defaults to `Server()`.

    Returns:
        The classes and concepts, with `drafted_by` set to `model`.
    """
    images = images.strip()
    classes = [label.strip() for label in classes]
    if not images:
        raise InputError('images (--images) is empty. Describe them, as in "frontal chest radiographs".')
    # Validate the class names before sending a billed request.
    build_vocabulary(Document("--classes", {"classes": classes, "groups": [{"concepts": ["any"]}]}))

    def parse_draft(text: str) -> Vocabulary:
        try:
            draft = parse_json(json.dumps(extract_json_objects(text)[-1]), "the draft").content
            definitions = draft["classes"] if isinstance(draft.get("classes"), dict) else {}
            record = {
                "images": images,
                "drafted_by": model,
                "classes": [{"name": label, "description": definitions.get(label, "")} for label in classes],
                "groups": draft.get("groups", []),
            }
            return build_vocabulary(Document("the draft", record))
        except InputError as error:
            raise InvalidResponseError(str(error).partition("\n")[0].removesuffix(".")) from error

    with ChatClient(model, server or Server()) as client:
        vocabulary, _ = client.fetch_response(build_draft_request(images, classes), parse_draft)
    return vocabulary
