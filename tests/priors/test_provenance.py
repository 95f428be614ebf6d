from pathlib import Path

import pytest

from pcp_priors import read_table
from pcp_priors.io.files import compute_sha256
from pcp_priors.provenance import CountProvenance, compute_image_fingerprints


def make_provenance(image):
    return CountProvenance(rows="all", counts=frozendict(), images=compute_image_fingerprints([image]))


@pytest.mark.parametrize(
    ("name", "is_distinctive"),
    [
        ("001.jpg", False),
        ("IMG_0012.png", False),
        ("benign (7).png", False),
        ("ISIC_0024306.jpg", True),
        ("IMD003.bmp", True),
        ("00000013_005.png", True),
    ],
)
def test_a_generic_name_alone_does_not_identify_a_counted_image(tmp_path, name, is_distinctive):
    provenance = make_provenance(tmp_path / name)
    image = Path("elsewhere") / name
    assert (provenance.may_include(image, ""), provenance.includes(image, "")) == (True, is_distinctive)


def test_an_existing_image_is_identified_by_its_content_only(write_file):
    path = write_file("001.jpg", b"pixels")
    provenance = make_provenance(path)
    assert provenance.includes(Path("renamed.jpg"), compute_sha256(b"pixels"))
    assert not provenance.may_include(path, compute_sha256(b"other pixels"))


def test_the_cells_of_an_llm_table_are_model_labelled():
    assert set(read_table("cxr4").uncertainty.kind.flat) == {"model"}
