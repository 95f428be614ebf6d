import json
from dataclasses import fields
from pathlib import Path

from pcp_priors import Layout
from pcp_priors.layout_options import LAYOUT_OPTIONS


def test_fields_are_normalized():
    layout = Layout(image_root="scans", patient_columns="donor", ignore_columns=["a", "b"], missing_values=-1)
    assert layout.image_root == Path("scans")
    assert (layout.patient_columns, layout.ignore_columns, layout.missing_values) == (
        ("donor",),
        ("a", "b"),
        ("-1",),
    )


def test_a_layout_round_trips_through_json():
    layout = Layout("file", "dx", Path("scans"), ("donor",), "set", "grade", ("sex",), ("-1",), True)
    assert Layout.from_record(json.loads(json.dumps(layout.to_record()))) == layout


def test_a_record_with_three_fields_gets_the_other_defaults():
    assert Layout.from_record({"image_column": None, "label_column": "dx", "image_root": None}) == Layout(
        label_column="dx"
    )


def test_every_field_has_a_command_line_option():
    assert [field.name for field in fields(Layout)] == [*LAYOUT_OPTIONS]
