"""The columns that cannot be annotations: names, dates, ids, file names and remarks."""

import re

import pandas as pd

from pcp_priors.concepts import STANDARD_COLUMNS
from pcp_priors.io.values import normalize_value
from pcp_priors.manifest.cells import is_missing_marker
from pcp_priors.manifest.headings import get_compact_heading, split_heading
from pcp_priors.manifest.identifiers import get_id_kind
from pcp_priors.manifest.images import has_image_file_names
from pcp_priors.manifest.splits import is_split_column

YES_NO_VALUES = frozenset({"yes", "no", "true", "false", "0", "1", "y", "n", "present", "absent"})
PERSON = "patient|subject|participant|first|last|given|family|middle|maiden|full|sur|fore|user|vor|nach"
STAFF = "annotator|reader|rater|grader|reviewer|observer|operator|doctor|physician|clinician|surgeon|author"
# Each pattern matches a whole heading, as lower-case words separated by one space.
HEADING_PATTERNS = frozendict(
    {
        "names": re.compile(
            rf"((.* )?({PERSON})( s)? ?)?names?|name of .*|nom|nombre|(.* )?(initials|e ?mail|phone|address)"
            rf"|(.* )?({STAFF}|radiologist|pathologist|dermatologist|sonographer)( name| \d+)?"
            r"|(annotated|label+ed|read|reviewed|graded|checked|created|reported|performed|referred) by"
        ),
        "dates": re.compile(
            r"(.* )?(date|datetime|timestamp|dob|birth|birthdate|birthday|born)( .*)?|(.* )?year"
        ),
        "ids": re.compile(
            r"(.* )?(id|uid|uuid|guid|identifier|ssn|url|zip|postcode)|id .*|index|idx|unnamed \d+"
        ),
        "free text": re.compile(r"(.* )?(notes?|comments?|remarks?|free text)( \d+)?|report|caption|text"),
    }
)
MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
DATE = re.compile(
    r"(\d{4}([-/.])\d\d?\2\d\d?|\d\d?([-/.])\d\d?\3(\d{4}|(?<=/)\d\d|(?<=\d\d.\d\d.)\d\d)|(19|20)\d\d-?[01]\d([0-3]\d)?"
    rf"|(\d\d?[-. ]+)?{MONTH}[-, ]+(\d\d?,? )?\d{{2,4}})([ t]\d\d?:\d\d.*)?|\d\d:\d\d(:\d\d)?"
)
ID_VALUE = re.compile(r"[a-z]*[-_ ]?\d{5,}|[0-9a-f-]{16,}|\d+(\.\d+){4,}|\S+@\S+|https?://.*")
SAMPLE_SIZE = 200  # The distinct values that are inspected in each column.


def get_exclusion_reason(heading: str, column: pd.Series[str]) -> str | None:
    """Return why the `column` with this `heading` cannot be an annotation, or None if it can."""
    values = [normalize_value(value) for value in column.unique()[:SAMPLE_SIZE]]
    values = [value for value in values if value and not is_missing_marker(value)]
    tokens = " ".join(split_heading(heading))
    if tokens in STANDARD_COLUMNS:
        return "a reserved heading"
    # "lesion" may head a finding, unless it holds numbers other than 0 and 1.
    is_yes_no = bool(values) and YES_NO_VALUES.issuperset(values)
    is_finding = get_compact_heading(heading) == "lesion" and (
        is_yes_no or not re.search(r"\d", "".join(values))
    )
    if get_id_kind(heading) and not is_finding:
        return "names" if "name" in get_compact_heading(heading) else "ids"
    if is_yes_no and not HEADING_PATTERNS["ids"].fullmatch(tokens):
        return None
    for reason, pattern in HEADING_PATTERNS.items():
        if ":" not in heading and pattern.fullmatch(tokens):
            return reason
    for reason, pattern in {"dates": DATE, "ids": ID_VALUE}.items():
        if sum(pattern.fullmatch(value) is not None for value in values) > len(values) / 2:
            return reason
    if has_image_file_names(column):
        return "file names"
    return "splits" if is_split_column(column) else None
