"""How answers are compared: yes and no, variant spellings, and typos."""

import re
from collections.abc import Iterable
lazy from difflib import SequenceMatcher

from pcp_priors.io.values import normalize_heading, normalize_value

YES_NO = frozendict(yes=1, true=1, no=0, false=0)
BINARY_ANSWERS = YES_NO | {"1": 1, "0": 0}
# In the column of a concept that is known to be binary, these can mean nothing else.
EXTENDED_BINARY_ANSWERS = BINARY_ANSWERS | frozendict(
    dict.fromkeys(("y", "present", "positive", "+"), 1) | dict.fromkeys(("n", "absent", "negative", "-"), 0)
)
# Words that differ only in these are distinct terms, however similar: "typical" and "atypical".
CONTRASTING_PREFIXES = (
    *("", "a", "an", "ab", "dis", "im", "in", "ir", "non", "un", "hyper", "hypo", "iso", "hetero", "homo"),
    *("macro", "micro", "extra", "inter", "intra", "endo", "exo", "pre", "post", "sub", "supra"),
    *("uni", "bi", "tri", "multi", "mono", "poly"),
)
FRACTION = re.compile(r"-?\d+\.\d+")  # As `normalize_answer` writes it.
MIN_TYPO_SIMILARITY = 0.75
MIN_TYPO_LENGTH = 4  # Shorter words are codes, such as "4a" and "iii".


def normalize_answer(answer: str) -> str:
    """Return the comparison key of `answer`: a number by value, text across underscores and hyphens."""
    return normalize_heading(normalize_value(answer))


def find_intended_answer(answer: str, choices: Iterable[str]) -> str | None:
    """Return the first of `choices` of which `answer` is probably a typo, or None. All are normalized."""
    return next((choice for choice in choices if _is_typo(answer, choice)), None)


def are_contrasting_terms(first: str, second: str) -> bool:
    """Return whether `first` and `second` have one stem and different prefixes."""
    first_stems, second_stems = (
        {word.removeprefix(prefix).strip() for prefix in CONTRASTING_PREFIXES} for word in (first, second)
    )
    return not first_stems.isdisjoint(second_stems)


def _is_typo(answer: str, choice: str) -> bool:
    if answer == choice or re.findall(r"\d+|\+", answer) != re.findall(r"\d+|\+", choice):
        return False
    if answer.replace(" ", "") == choice.replace(" ", ""):
        return True
    tokens, choice_tokens = answer.split(), choice.split()
    return len(tokens) == len(choice_tokens) and all(
        word == choice_word or _is_misspelled_word(word, choice_word)
        for word, choice_word in zip(tokens, choice_tokens, strict=True)
    )


def _is_misspelled_word(word: str, expected: str) -> bool:
    if abs(len(word) - len(expected)) > 1 or are_contrasting_terms(word, expected):
        return False
    if expected in YES_NO:
        min_similarity = 2 / 3 if len(word) == len(expected) else MIN_TYPO_SIMILARITY
    elif len(expected) >= MIN_TYPO_LENGTH:
        min_similarity = MIN_TYPO_SIMILARITY
    else:
        return False
    return sorted(word) == sorted(expected) or SequenceMatcher(None, word, expected).ratio() >= min_similarity
