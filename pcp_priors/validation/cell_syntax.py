"""Parses the text of one cell: a fraction, a percentage, a count or a range."""

import math
import re
from enum import IntEnum, auto
from typing import NamedTuple

from pcp_priors.provenance import DECIMALS

NUMBER = re.compile(r"([+-]?(?=[.,]?[0-9])[0-9]*(?:[.,]([0-9]*))?(?:[eE]([+-]?[0-9]{1,3}))?)\s*(%?)")
DECIMAL = r"(?:[0-9]{1,3}(?:[.,][0-9]{1,9})?|[.,][0-9]{1,9})"
INTEGER = r"[0-9]{1,3}(?:,?[0-9]{3}){0,2}"
COUNTS = rf"(?P<count>{INTEGER})(?:(?:/|of|outof)(?P<size>{INTEGER}))?"
# These patterns apply to lowercase text without spaces.
COUNT_PATTERNS = (
    re.compile(rf"{COUNTS}(?:[(\[](?P<percent>{DECIMAL})(?P<sign>%?)[)\]])?"),
    re.compile(rf"(?P<percent>{DECIMAL})(?P<sign>%)[(\[]{COUNTS}[)\]]"),
)
RANGE = re.compile(rf"({DECIMAL})(%?)(?:[-\u2010-\u2014\u2212~]|to)({DECIMAL})(%?)")
BOUND = re.compile(rf"(<=?|>=?|[≤≥])({DECIMAL})(%?)")
NOT_REPORTED = re.compile(r"[-\u2010-\u2014\u2212]*|n[./]?[ard]\.?|not(reported|available|assessed|stated)")
# NFKC would also turn a superscript footnote into a digit of the number.
FULL_WIDTH_TO_ASCII = {code + 0xFEE0: code for code in range(0x21, 0x7F)}
FOOTNOTE_MARKS = "*†‡§"


class Form(IntEnum):
    """How a cell is written. The first four have no value."""

    MISSING = auto()
    INVALID = auto()
    COUNT_MISMATCH = auto()  # 12/40 (50%)
    ROW_PERCENT = auto()  # A percentage of the row's total, not of the class.
    FRACTION = auto()  # 0.3
    PERCENT = auto()  # 30%
    RATIO = auto()  # 12/40
    COUNT_PERCENT = auto()  # 12 (30%)
    COUNT_UNSIGNED = auto()  # 12 (30), which may also be a mean and a standard deviation.
    FRACTION_RANGE = auto()  # 0.3-0.5
    PERCENT_RANGE = auto()  # 30-50%, <1%


class ParsedCell(NamedTuple):
    """The content of a cell. A field that its form lacks is NaN."""

    form: Form
    prior: float = math.nan
    digits: float = 0  # The decimals to which `prior` is given.
    numerator: float = math.nan
    sample_size: float = math.nan
    low: float = math.nan
    high: float = math.nan


def parse_cell(text: str) -> ParsedCell:
    """Return the form and the values of the cell `text`."""
    if number := _parse_number(text):
        return number
    text = text.translate(FULL_WIDTH_TO_ASCII)
    compact = re.sub(r"(?<![0-9])\s+|\s+(?![0-9])", "", text.casefold()).rstrip(FOOTNOTE_MARKS)
    if NOT_REPORTED.fullmatch(compact):
        return ParsedCell(Form.MISSING)
    return (
        _parse_number(compact) or _parse_count(compact) or _parse_range(compact) or ParsedCell(Form.INVALID)
    )


def _parse_number(text: str) -> ParsedCell | None:
    if not (match := NUMBER.fullmatch(text)):
        return None
    number, decimals, exponent, sign = match.groups("")
    value = float(number.replace(",", ".")) + 0.0  # Adding 0.0 turns -0.0 into 0.0.
    digits = len(decimals) - int(exponent or 0)
    if math.isinf(value):
        return None
    if sign:
        return ParsedCell(Form.PERCENT, round(value / 100, 12), digits + 2)
    return ParsedCell(Form.FRACTION, value, digits)


def _parse_count(text: str) -> ParsedCell | None:
    if not (match := COUNT_PATTERNS[0].fullmatch(text) or COUNT_PATTERNS[1].fullmatch(text)):
        return None
    count = int(match["count"].replace(",", ""))
    printed = _parse_number(f"{match['percent'] or ''}%")
    if match["size"] is None:
        form = Form.COUNT_PERCENT if match["sign"] else Form.COUNT_UNSIGNED
        return printed._replace(form=form, numerator=count) if printed else None
    sample_size = int(match["size"].replace(",", ""))
    if sample_size == 0:
        return ParsedCell(Form.INVALID if count else Form.MISSING)
    if printed and abs(count / sample_size - printed.prior) >= 10.0**-printed.digits:
        return ParsedCell(Form.COUNT_MISMATCH)
    return ParsedCell(Form.RATIO, round(count / sample_size, DECIMALS), DECIMALS, count, sample_size)


def _parse_range(text: str) -> ParsedCell | None:
    if match := BOUND.fullmatch(text):
        operator, bound, sign = match.groups()
        ends = ("0", bound) if operator[0] in "<≤" else (bound, "100" if sign else "1")
    elif (match := RANGE.fullmatch(text)) and (match[4] or not match[2]):
        ends, sign = (match[1], match[3]), match[4]
    else:
        return None
    low, high = (round(float(end.replace(",", ".")) / (100 if sign else 1), 12) for end in ends)
    if not low <= high <= 1:
        return None
    form = Form.PERCENT_RANGE if sign else Form.FRACTION_RANGE
    return ParsedCell(form, round((low + high) / 2, DECIMALS), DECIMALS, low=low, high=high)
