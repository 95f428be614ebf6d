import json

import pytest

from pcp_priors import read_table
from pcp_priors.validation.identifiability import compute_identifiability


@pytest.mark.parametrize(
    ("rows", "rank", "confounded"),
    [
        (",x,0.5,0.5,0.51\n", 0, []),
        (",x,0.1,0.5,0.9\n,y,0.6,0.4,0.2\n,z,0.3,0.3,0.3\n", 1, [["x", "y"]]),
        (",x,0.1,0.5,0.9\n,y,0.33,0.5,0.66\n", 1, [["x", "y"]]),
        (",x,0.1,0.5,0.9\n,y,0.9,0.1,0.9\n,z,0.2,0.3,0.4\n", 2, [["x", "z"]]),
        ("g,x,0.1,0.5,0.9\ng,y,0.9,0.5,0.1\n", 1, []),
    ],
    ids=["constant", "opposite", "rounded", "two signals", "one group"],
)
def test_validate_reports_rank_and_confounded_concepts(priors_command, write_file, rows, rank, confounded):
    result = priors_command("validate", write_file("t.csv", f"group,concept,a,b,c\n{rows}"), "--json")
    assert json.loads(result.stdout)["identifiability"] == {"rank": rank, "confounded": confounded}


@pytest.mark.parametrize("arguments", [("validate", "--strict"), ("show",)])
def test_one_signal_is_information_and_not_a_warning(priors_command, write_file, arguments):
    result = priors_command(*arguments, write_file("t.csv", "concept,a,b\nx,0.1,0.9\ny,0.6,0.3\n"))
    assert result.exit_code == 0
    assert all(text in result.stdout for text in ("1 independent signal ", '"x", "y"', "--subtype-column"))


def test_the_result_does_not_depend_on_the_order_of_the_table():
    table = read_table("wbcatt")
    expected = compute_identifiability(table)
    actual = compute_identifiability(table.reorder(table.classes[::-1], table.ids[::-1]))
    assert actual.rank == expected.rank == 4
    assert set(map(frozenset, actual.confounded)) == set(map(frozenset, expected.confounded))
