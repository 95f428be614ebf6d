from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from pcp_priors import Concept, PriorTable
from pcp_priors.manifest import Manifest
from pcp_train.reporting.redaction import redact_messages

TABLE = PriorTable(("nevus", "AK/BCC"), (Concept("", "veil"),), np.array([[0.1], [0.9]]))
NAMES = ["nevus/Ann Smith 1.png", "nevus/Jones/IM0001"]
ROWS = pd.DataFrame(
    {"image": NAMES, "path": [Path("St Mary") / name for name in NAMES], "patient": ["MRN7", ""]}
)
MANIFEST = Manifest(Path("St Mary/sheet.csv"), ROWS, ROWS[[]])


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ('Left out: 2 ("nevus/Ann Smith 1.png", "IM0001").', "Left out: 2 (#, #)."),
        ('Patients "mrn7" and "Jones" are in "nevus".', 'Patients # and # are in "nevus".'),
        ('Skipped "Bob Brown mask.PNG" and "Brown/IM2".', "Skipped # and #."),
        ("Give St Mary/sheet.csv as --data.", "Give # as --data."),
        ("Ann Smith 1.png is blank.", "# is blank."),
        ("Cannot read St Mary/Bob Brown/IM2: truncated.", "Cannot read #: truncated."),
        (
            "Unreadable:\n  /mnt/Brown, Bob.dcm: truncated\n  Eve Green.jpg: truncated",
            "Unreadable:\n  #: truncated",
        ),
        ("No cache at /home/ann smith/.cache (disk full).", "No cache at # (disk full)."),
        (r"No cache at C:\Users\Ann Smith\cache. Set another.", "No cache at #. Set another."),
        ("No such file: '/mnt/Brown/IM2'", "No such file: '#"),
    ],
)
def test_names_and_paths_are_replaced(message, expected):
    assert redact_messages([message], MANIFEST, TABLE) == [expected.replace("#", "[omitted]")]


@pytest.mark.parametrize(
    "message",
    ['12/40 images of "AK/BCC" have a yes/no "veil": see doubts.csv.', 'Answers "N/A" are not known.'],
)
def test_other_text_is_unchanged(message):
    assert redact_messages([message], MANIFEST, TABLE) == [message]
