"""Builds a prior table from a language model's counts, requested from an API or pasted from a chat."""

import logging
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pcp_priors.concept_file import read_concepts
from pcp_priors.concepts import Vocabulary
from pcp_priors.errors import InputError
from pcp_priors.io.files import PathLike, decode_text, read_bytes
from pcp_priors.llm.client import ChatClient, Server
from pcp_priors.llm.parsing import (
    CellValues,
    InvalidResponseError,
    PartEstimate,
    compute_part_estimate,
    extract_cell_values,
)
from pcp_priors.llm.partitioning import TablePart, build_whole_part, partition_by_concept, partition_for_chat
from pcp_priors.llm.prompts import (
    MAX_SAMPLES,
    build_counts_prompt,
    build_counts_request,
    check_sample_count,
    get_subtype_value,
    shuffle_concepts,
)
from pcp_priors.pooling import average_estimates
from pcp_priors.provenance import Exchange, LLMProvenance
from pcp_priors.table import PriorTable
from pcp_priors.text import format_count, format_names, truncate_lines
from pcp_priors.validation.rules import require_valid_table

log = logging.getLogger(__name__)

MAX_REPLY_FILE_MEGABYTES = 4


class PartResult(NamedTuple):
    part: TablePart
    estimate: PartEstimate
    exchange: Exchange


def ask_model(
    model: str, concepts: PathLike | Vocabulary, samples: int = 5, server: Server | None = None
) -> PriorTable:
    """Request each class's concept counts from a model, and average the samples. Responses are cached.

    Args:
        model: Name of the model on the server.
        concepts: A concept file, a built-in name or a `Vocabulary`. Only its text is sent.
        samples: Number of independent estimates per cell.
        server: Connection settings. Defaults to `Server()`.

    Returns:
        The table, with every prompt and response in its provenance.
    """
    vocabulary = read_concepts(concepts)
    server = server or Server()
    check_sample_count(samples)
    with ChatClient(model, server) as client, ThreadPoolExecutor(server.parallel) as executor:
        requests = list(_iter_requests(client, vocabulary, samples))
        log.info(f'"{model}" at {client.origin}: {format_count(len(requests), "request")}, unless cached.')
        if any(map(get_subtype_value, vocabulary.diagnoses)):
            names = format_names(vocabulary.classes, len(vocabulary.classes))
            log.info(f"Sending only the concept file's text, with these class and subtype names: {names}.")
        futures = [executor.submit(_fetch_part, client, *request) for request in requests]
        try:
            for future in as_completed(futures):
                future.result()
        finally:  # after an error or Ctrl-C, requests in flight are billed anyway, so cache their responses
            client.cancel_requests()
            if any(future.running() for future in futures):
                log.info("Waiting for the requests in flight, to cache their responses.")
            executor.shutdown(cancel_futures=True)
    return _build_table(vocabulary, model, "api", [future.result() for future in futures])


def read_replies(replies: Sequence[PathLike], model: str, concepts: PathLike | Vocabulary) -> PriorTable:
    """Average a chat's replies to the prompts of `chat_prompts`.

    Args:
        replies: Text files, in any order. Every part of the table needs the same number of replies.
        model: Name of the model that wrote the replies, for the provenance.
        concepts: The concept file, built-in name or `Vocabulary` that the prompts were built from.

    Returns:
        The table, with every prompt and reply in its provenance.
    """
    vocabulary = read_concepts(concepts)
    if not replies:
        raise InputError("replies (--replies) is empty. Pass at least one file.")
    parts = partition_for_chat(vocabulary)
    paths_by_part: list[list[Path]] = [[] for _ in parts]
    results = []
    errors = []
    for path in map(Path, replies):
        text = decode_text(read_bytes(path, MAX_REPLY_FILE_MEGABYTES), path)
        try:
            cells = extract_cell_values(text, vocabulary)
            for part_index in _match_parts(cells, parts):
                part = parts[part_index]
                estimate = compute_part_estimate(cells, part)
                paths_by_part[part_index].append(path)
                sample_number = len(paths_by_part[part_index])
                prompt = _infer_prompt(cells, part, sample_number - 1)
                results.append(PartResult(part, estimate, Exchange(sample_number, prompt, text)))
        except InvalidResponseError as error:
            errors.append(f"{path} cannot be used: {error}.")
    if errors:
        raise InputError(
            f"{truncate_lines(errors)}\nPaste the error into the chat, and save the entire new reply in "
            "that file."
        )
    _check_reply_counts(parts, paths_by_part)
    return _build_table(vocabulary, model, "chat", results)


def _iter_requests(
    client: ChatClient, vocabulary: Vocabulary, samples: int
) -> Iterator[tuple[TablePart, int]]:
    """Yield the part and sample index of each request: one per sample, class and block of concepts."""
    whole_table = build_whole_part(vocabulary)
    blocks = partition_by_concept(vocabulary)
    for sample_index, class_index in product(range(samples), whole_table.class_indices):
        whole_class = replace(whole_table, class_indices=(class_index,))
        # Release 0.1.0 never split a class, and its cached responses remain valid.
        if client.has_cached_response(build_counts_request(whole_class, sample_index)):
            yield whole_class, sample_index
        else:
            for block in blocks:
                yield replace(block, class_indices=(class_index,)), sample_index


def _fetch_part(client: ChatClient, part: TablePart, sample_index: int) -> PartResult:
    def parse_counts(text: str) -> PartEstimate:
        return compute_part_estimate(extract_cell_values(text, part.vocabulary, part.classes[0]), part)

    estimate, response = client.fetch_response(build_counts_request(part, sample_index), parse_counts)
    return PartResult(part, estimate, Exchange(sample_index + 1, *response))


def _match_parts(cells: CellValues, parts: Sequence[TablePart]) -> list[int]:
    """Return the indices of the parts that `cells` covers entirely, or else of the best-covered part."""
    coverage = np.array(
        [np.mean([cell in cells for cell in product(part.classes, part.vocabulary.ids)]) for part in parts]
    )
    if not cells and len(parts) > 1:
        raise InvalidResponseError("it has no count for any class and concept of the concept file")
    return np.flatnonzero(coverage == 1).tolist() or [int(coverage.argmax())]


def _infer_prompt(cells: CellValues, part: TablePart, default_index: int) -> str:
    """Return the prompt that a reply answers. A reply keeps its prompt's concept order."""
    concept_ids = set(part.vocabulary.ids)
    order = list(dict.fromkeys(concept_id for _, concept_id in cells if concept_id in concept_ids))
    for sample_index in (default_index, *range(MAX_SAMPLES)):
        if order == [concept.id for concept in shuffle_concepts(part.vocabulary, sample_index)]:
            return build_counts_prompt(part, sample_index)
    return build_counts_prompt(part, default_index)


def _check_reply_counts(parts: Sequence[TablePart], paths_by_part: Sequence[Sequence[Path]]) -> None:
    longest_paths = max(paths_by_part, key=len)
    errors = [
        f"Part {number} of {len(parts)} (classes {format_names(part.classes, 2)}; concepts "
        f"{format_names(part.vocabulary.ids, 2)}) has {len(paths)} of {len(longest_paths)} complete replies."
        for number, (part, paths) in enumerate(zip(parts, paths_by_part, strict=True), 1)
        if len(paths) < len(longest_paths)
    ]
    if errors:
        raise InputError(
            f"{truncate_lines(errors)}\nEvery part needs as many replies as part "
            f"{paths_by_part.index(longest_paths) + 1}, which has {format_names(longest_paths, 5)}. "
            "Part N is prompt N of `generate --prompt`. Add the missing files to replies (--replies)."
        )


def _build_table(vocabulary: Vocabulary, model: str, via: str, results: Sequence[PartResult]) -> PriorTable:
    """Average `results`, which must cover every cell once per sample."""
    sample_count = max(result.exchange.sample for result in results)
    frequencies = np.full((sample_count, len(vocabulary.classes), len(vocabulary.concepts)), np.nan)
    rescaled = []
    for part, estimate, exchange in results:
        cell_indices = np.ix_(part.class_indices, part.concept_indices)
        frequencies[exchange.sample - 1][cell_indices] = estimate.frequencies
        rescaled += [f"sample {exchange.sample}: {message}" for message in estimate.rescaled]
    if rescaled:
        log.info(
            f"Rescaled {format_count(len(rescaled), 'group')} that did not total 100. See the provenance."
        )
    priors, estimates = average_estimates(vocabulary, frequencies, None, LLMProvenance.decimals)
    provenance = LLMProvenance(
        model=model,
        via=via,
        exchanges=tuple(result.exchange for result in results),
        rescaled=tuple(rescaled),
        estimates=estimates,
    )
    table = PriorTable.from_vocabulary(vocabulary, priors, provenance)
    return require_valid_table(table, f"the table from {model}")
