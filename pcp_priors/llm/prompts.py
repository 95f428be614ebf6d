"""All prompt text and response schemas. A prompt contains nothing but text from the concept file.

Prompts, schemas and request names are part of the cache key: rewording one discards cached responses.
"""

import json
import random
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from pcp_priors.concept_file import read_concepts
from pcp_priors.concepts import Concept, Diagnosis, Kind, Vocabulary
from pcp_priors.errors import InputError
from pcp_priors.io.files import PathLike
from pcp_priors.llm.partitioning import TablePart, partition_for_chat
from pcp_priors.text import normalize_name

MAX_SAMPLES = 50
CHARACTERS_PER_TOKEN = 3  # a low estimate, for clinical terms in JSON
EXPECTED_DRAFT_TOKENS = 1200  # 30 concepts with descriptions
KIND_INSTRUCTIONS = frozendict(
    {
        Kind.EXACTLY_ONE: "Exactly one per image, so the counts total 100",
        Kind.AT_MOST_ONE: "At most one per image, so the counts total 100 or less",
        Kind.INDEPENDENT: "Each is counted on its own",
    }
)
SUBTYPE_INSTRUCTION = (
    "The images of a subtype are only those that have both its diagnosis and that subtype. Count within the "
    "subtype, not over the whole diagnosis. Give two subtypes of one diagnosis different counts where they "
    "look different, and similar counts where they do not."
)
DRAFT_PROMPT = """\
A classifier of {images} must tell these classes apart, and explain itself in clinical findings: {classes}.

List 10 to 30 findings that a specialist can see in one such image, in the field's standard words. Choose \
those whose frequency differs between the classes. Leave out history, symptoms, test results and the \
diagnoses themselves. Describe what each looks like in a few words, never how common it is or in which class.

Put the findings in named groups. A group's kind is "exactly_one" if every image shows exactly one of its \
findings, "at_most_one" if an image shows one or none, and "independent" if it can show any number of them. \
Use no name twice.

Reply with one JSON object and nothing else: {{"classes": {{<class>: <a short definition>, ...}}, "groups": \
[{{"name": ..., "kind": ..., "concepts": [{{"name": ..., "description": ...}}, ...]}}, ...]}}"""


@dataclass(frozen=True)
class ChatRequest:
    name: str  # shown in messages; also separates two samples of one prompt in the cache
    prompt: str
    schema: dict[str, Any]  # JSON Schema of the response
    expected_tokens: int  # estimated length of the response, without reasoning


def chat_prompts(concepts: PathLike | Vocabulary, samples: int = 1) -> list[str]:
    """Build the prompts for a table, each to be pasted into a new chat.

    Args:
        concepts: A concept file, a built-in name or a `Vocabulary`.
        samples: Number of independent estimates. Each lists the concepts in a different order.

    Returns:
        One prompt per sample and part, ordered by sample. A table of up to 1,000 cells has one part.
    """
    parts = partition_for_chat(read_concepts(concepts))
    check_sample_count(samples)
    return [build_counts_prompt(part, sample_index) for sample_index in range(samples) for part in parts]


def check_sample_count(samples: int) -> None:
    """Raise `InputError` unless `samples` is between 1 and `MAX_SAMPLES`."""
    if not 1 <= samples <= MAX_SAMPLES:
        raise InputError(f"samples (--samples) must be from 1 to {MAX_SAMPLES}, got {samples}.")


def build_counts_prompt(part: TablePart, sample_index: int) -> str:
    """Return the prompt for the cells of `part`, with concepts in the order of `sample_index`.

    The prompt describes all classes of the table, so that the model can contrast them.
    """
    vocabulary = part.vocabulary
    if not vocabulary.images:
        raise InputError(
            "The concept file has no `images` key, which the prompt requires. "
            "Add a line such as `images: frontal chest radiographs`."
        )
    first_class = _quote_name(part.classes[0])
    if len(part.classes) == 1:
        scope = f"the class {first_class}"
    elif part.classes == vocabulary.classes:
        scope = "each class"
    else:
        scope = f"each of the classes {', '.join(map(_quote_name, part.classes))}"
    lines = [
        f"Think of {vocabulary.images}. The classes are:",
        *_describe_classes(vocabulary),
        "",
        f"Out of 100 images of {scope}, as they occur in practice and not only textbook cases, "
        "in how many would a specialist see each finding below?",
    ]
    concepts = shuffle_concepts(vocabulary, sample_index)
    for (_, kind, description), members in groupby(
        concepts, lambda concept: (concept.group, concept.kind, concept.group_description)
    ):
        instruction = KIND_INSTRUCTIONS[kind]
        lines += ["", f"{instruction} ({description}):" if description else f"{instruction}:"]
        lines += [_format_item(concept.id, concept.description) for concept in members]
    example = f"{first_class}: {{{_quote_name(concepts[0].id)}: <count>, ...}}"
    if len(part.classes) > 1:
        example += ", ..."
    lines += [
        "",
        f"Reply with one JSON object and nothing else. For {scope}, give every finding a whole number from "
        f"0 to 100, with the names exactly as quoted above: {{{example}}}",
    ]
    return "\n".join(lines)


def build_counts_request(part: TablePart, sample_index: int) -> ChatRequest:
    """Return the API request for the cells of `part`, which has one class, in sample `sample_index`."""
    (label,) = part.classes
    concept_ids = [concept.id for concept in shuffle_concepts(part.vocabulary, sample_index)]
    count_schema = {"type": "integer", "minimum": 0, "maximum": 100}
    longest_response = json.dumps({label: dict.fromkeys(concept_ids, 100)}, indent=2)
    return ChatRequest(
        name=f'sample {sample_index + 1} of "{label}"',
        prompt=build_counts_prompt(part, sample_index),
        schema=_build_object_schema({label: _build_object_schema(dict.fromkeys(concept_ids, count_schema))}),
        expected_tokens=len(longest_response) // CHARACTERS_PER_TOKEN,
    )


def build_draft_request(images: str, classes: Sequence[str]) -> ChatRequest:
    """Return the API request for concepts that separate `classes` in the kind of image `images` describes."""
    string = {"type": "string"}
    concepts = _build_array_schema(name=string, description=string)
    groups = _build_array_schema(name=string, kind=string | {"enum": [*Kind]}, concepts=concepts)
    definitions = _build_object_schema(dict.fromkeys(classes, string))
    return ChatRequest(
        name="the concepts",
        prompt=DRAFT_PROMPT.format(images=images, classes=", ".join(f'"{label}"' for label in classes)),
        schema=_build_object_schema({"classes": definitions, "groups": groups}),
        expected_tokens=EXPECTED_DRAFT_TOKENS,
    )


def shuffle_concepts(vocabulary: Vocabulary, sample_index: int) -> list[Concept]:
    """Return the concepts of `vocabulary` in an order seeded by `sample_index`, to offset position bias.

    Groups stay contiguous, and sample 0 keeps the order of the concept file.
    """
    groups: dict[str, list[Concept]] = {}
    for concept in vocabulary.concepts:
        groups.setdefault(concept.group, []).append(concept)
    rng = random.Random(sample_index)

    def shuffle_items[T](items: Iterable[T]) -> list[T]:
        # Python guarantees the sequence of `random()` across versions, but not that of `shuffle()`.
        return sorted(items, key=lambda _: rng.random() if sample_index else 0)

    return [concept for group in shuffle_items(groups.values()) for concept in shuffle_items(group)]


def get_subtype_value(diagnosis: Diagnosis) -> str:
    """Return VALUE if `diagnosis` has a parent and is named `PARENT:VALUE`, and "" otherwise."""
    *prefix, value = diagnosis.name.split(":", diagnosis.parent.count(":") + 1)
    if diagnosis.parent and normalize_name(":".join(prefix)) == normalize_name(diagnosis.parent):
        return value.strip()
    return ""


def _describe_classes(vocabulary: Vocabulary) -> list[str]:
    parents = {normalize_name(each.parent) for each in vocabulary.diagnoses if get_subtype_value(each)}
    lines = []
    for diagnosis in vocabulary.diagnoses:
        relation = ""
        if value := get_subtype_value(diagnosis):
            relation = f" (diagnosis {_quote_name(diagnosis.parent)}, subtype {_quote_name(value)})"
        elif normalize_name(diagnosis.name) in parents:
            relation = " (the whole diagnosis, of any subtype)"
        lines.append(_format_item(diagnosis.name, diagnosis.description, relation))
    return [*lines, "", SUBTYPE_INSTRUCTION] if parents else lines


def _build_object_schema(properties: dict[str, Any]) -> dict[str, Any]:
    """Strict structured output requires every property, and forbids additional ones."""
    return {
        "type": "object",
        "properties": properties,
        "required": [*properties],
        "additionalProperties": False,
    }


def _build_array_schema(**item_properties: Any) -> dict[str, Any]:
    return {"type": "array", "minItems": 1, "maxItems": 15, "items": _build_object_schema(item_properties)}


def _format_item(name: str, description: str, relation: str = "") -> str:
    item = f"- {_quote_name(name)}{relation}"
    return f"{item}: {description}" if description else item


def _quote_name(name: str) -> str:
    return json.dumps(name, ensure_ascii=False)
