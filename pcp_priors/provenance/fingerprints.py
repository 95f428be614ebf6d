"""Short hashes that identify the images from which a table was counted."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from pcp_priors.io.files import compute_sha256

FINGERPRINT_LENGTH = 12
MAX_COUNTER_DIGITS = 6  # Longer numbers are accession numbers or timestamps, not counters.
# Terms that cameras, export tools and unrelated data sets all put beside a counter.
GENERIC_TERMS = frozenset(
    """im img image images pic picture photo dsc dscn dscf scan frame slice series file sample case patient
    subject study lesion cell patch tile id no copy train training val valid validation test left right
    normal abnormal benign malignant positive negative pos neg yes""".split()
)


def compute_image_fingerprints(images: Iterable[Path]) -> frozenset[str]:
    """Return the fingerprint of each of `images`: of its content, or of its name if the file is absent."""
    return frozenset(
        compute_sha256(image.read_bytes())[:FINGERPRINT_LENGTH]
        if image.is_file()
        else compute_name_fingerprint(image)
        for image in images
    )


def compute_name_fingerprint(image: Path) -> str:
    """Return the fingerprint of the file name of `image`."""
    return compute_sha256(os.fsencode(image.name))[:FINGERPRINT_LENGTH]


def has_generic_name(image: Path) -> bool:
    """Return whether unrelated data sets may reuse the name of `image`, as they do 001.jpg or IMG_12.png."""
    terms = re.findall(r"[^\W\d_]{2,}", image.stem.casefold())
    return GENERIC_TERMS.issuperset(terms) and sum(map(str.isdigit, image.stem)) <= MAX_COUNTER_DIGITS
