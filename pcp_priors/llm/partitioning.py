"""Partitions a large table into parts that each fit in one model response."""

import math
from dataclasses import dataclass, replace
from itertools import batched

from pcp_priors.concepts import Vocabulary, build_variables

MAX_CONCEPTS_PER_PART = 100
MAX_CELLS_PER_CHAT_PART = 1000  # at about 10 tokens per cell


@dataclass(frozen=True)
class TablePart:
    """The cells that one prompt requests."""

    vocabulary: Vocabulary  # all classes of the table, but only the part's concepts
    class_indices: tuple[int, ...]
    concept_indices: tuple[int, ...]  # into the concepts of the entire table

    @property
    def classes(self) -> tuple[str, ...]:
        return tuple(self.vocabulary.classes[index] for index in self.class_indices)


def build_whole_part(vocabulary: Vocabulary) -> TablePart:
    """Return the part that contains every cell of the table that `vocabulary` describes."""
    return TablePart(
        vocabulary, tuple(range(len(vocabulary.classes))), tuple(range(len(vocabulary.concepts)))
    )


def partition_by_concept(vocabulary: Vocabulary) -> list[TablePart]:
    """Return parts with all classes of `vocabulary` and about `MAX_CONCEPTS_PER_PART` concepts or fewer.

    A part exceeds that limit only to complete an exclusive group, whose counts must be estimated together.
    """
    block_size = _compute_balanced_size(len(vocabulary.concepts), MAX_CONCEPTS_PER_PART)
    blocks: dict[int, list[int]] = {}
    offset = 0
    for variable in build_variables(vocabulary.concepts):
        blocks.setdefault(offset // block_size, []).extend(variable.members)
        offset += len(variable.members)
    class_indices = tuple(range(len(vocabulary.classes)))
    return [
        TablePart(
            replace(vocabulary, concepts=tuple(vocabulary.concepts[index] for index in block)),
            class_indices,
            tuple(block),
        )
        for block in map(sorted, blocks.values())
    ]


def partition_for_chat(vocabulary: Vocabulary) -> list[TablePart]:
    """Return parts of about `MAX_CELLS_PER_CHAT_PART` cells or fewer that cover `vocabulary` exactly once."""
    if len(vocabulary.classes) * len(vocabulary.concepts) <= MAX_CELLS_PER_CHAT_PART:
        return [build_whole_part(vocabulary)]
    parts = []
    for block in partition_by_concept(vocabulary):
        max_classes = max(MAX_CELLS_PER_CHAT_PART // len(block.concept_indices), 1)
        batch_size = _compute_balanced_size(len(vocabulary.classes), max_classes)
        for class_indices in batched(block.class_indices, batch_size, strict=False):
            parts.append(replace(block, class_indices=class_indices))
    return parts


def _compute_balanced_size(item_count: int, max_size: int) -> int:
    """Return the smallest batch size that needs no more batches than `max_size` does."""
    return math.ceil(item_count / math.ceil(item_count / max_size))
