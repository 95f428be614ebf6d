import pytest

from pcp_priors.io.values import normalize_heading, normalize_value


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("1.0", "1"),
        ("1,00", "1"),
        ("-1.0", "\N{MINUS SIGN}1"),
        ("-0", "0e+00"),
        ("0,500", ".5"),
        ("A  b", "a B"),
    ],
)
def test_equal_values_have_one_key(first, second):
    assert normalize_value(first) == normalize_value(second)


@pytest.mark.parametrize(
    ("first", "second"), [("10", "1"), ("2,500", "2.5"), ("1e3", "1000"), ("9" * 40, "9" * 39 + "8")]
)
def test_different_or_ambiguous_values_have_different_keys(first, second):
    assert normalize_value(first) != normalize_value(second)


def test_headings_match_across_separators_but_keep_signs():
    assert normalize_heading("Blue_whitish-Veil : X") == "blue whitish veil:x"
    assert normalize_heading("ER-") != normalize_heading("ER")
