"""The codes that replace file names in a blinded workbook.

A code is a prefix and the start of the image's digest. It needs no key file, so a row stays identifiable when
its workbook is moved, sorted or converted. The prefix marks a row for verification in the same way.
"""

from collections.abc import Iterable

import pandas as pd

EXAMPLE_PREFIX = "img-"
VERIFICATION_PREFIX = "ver-"
DIGEST_LENGTH = 12  # hexadecimal digits: a code matches another of 100,000 images with probability 4e-10
IMAGE_CODE = rf"({EXAMPLE_PREFIX}|{VERIFICATION_PREFIX})([0-9a-f]{{{DIGEST_LENGTH}}})"
CANNOT_TELL = "cannot tell"  # the answer in a workbook's drop-down lists that means "not annotated"


def format_image_code(digest: str, is_verification: bool) -> str:
    """Return the code of the image with `digest`, in a verification workbook if `is_verification`."""
    return (VERIFICATION_PREFIX if is_verification else EXAMPLE_PREFIX) + digest[:DIGEST_LENGTH]


def parse_image_codes(names: pd.Series[str]) -> pd.DataFrame:
    """Return the `prefix` and `digest_start` of each of `names`, or NaN for a name that is not a code."""
    parts = names.astype(str).str.lower().str.extract(f"^{IMAGE_CODE}$")
    return parts.set_axis(["prefix", "digest_start"], axis=1)


def resolve_image_codes(names: pd.Series[str], digests: Iterable[str]) -> pd.Series[str]:
    """Return the one of `digests` that each of `names` is the code of, or NaN."""
    by_start = {digest[:DIGEST_LENGTH]: digest for digest in digests}
    return parse_image_codes(names)["digest_start"].map(by_start).astype(object)
