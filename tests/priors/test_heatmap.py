import numpy as np
import pytest
from PIL import Image

from pcp_priors import InputError, heat_map, read_table, write_table
from pcp_priors.provenance import Count


def find_line(text, start):
    return next(line for line in text.splitlines() if line.startswith(start)).split()


def test_counts_give_wilsons_intervals():
    np.testing.assert_allclose(
        [Count(30, 40).interval, Count(0, 10).interval], [[0.598, 0.858], [0, 0.278]], atol=5e-4
    )


def test_intervals_are_shown_and_edited_cells_marked(priors_command, tmp_path):
    write_table(read_table("ph2"), path := tmp_path / "t.csv")
    path.write_text(path.read_text().replace("0.0375,0.7500", "0.2,0.75"))
    stdout = priors_command("show", path).stdout
    assert find_line(stdout, "blue-whitish")[2:] == ["0.20*", "0.75", "0.60-0.86"]
    assert "* edited since the table was made (1 cell)" in stdout


def test_two_tables_are_compared_by_name(priors_command, write_file):
    first, second = (
        write_file("a.csv", "concept,a,b\nx,0.1,0.5\ny,0,1\n"),
        write_file("b.csv", "concept,B,A\nX,0.2,0.2\n"),
    )
    stdout = priors_command("show", first, second).stdout
    assert find_line(stdout, "x ") == "x +0.10 0.10 to 0.20 -0.30 0.50 to 0.20".split()
    assert "over 2 cells: 0.200." in stdout
    assert f'Only in {first}: "y"' in stdout


def test_tables_with_nothing_in_common_are_not_compared():
    with pytest.raises(InputError, match="no class in common"):
        heat_map("ph2", "wbcatt")


def test_a_narrow_terminal_loses_no_class(priors_command):
    stdout = priors_command("show", "wbcatt").stdout
    assert all(label in stdout for label in read_table("wbcatt").classes)
    assert "…" not in stdout


def test_names_stay_text_in_the_terminal_and_in_figures(priors_command, write_file, tmp_path):
    table = write_file("t.csv", "concept,[/bold],<b>\n$x_$ :smile:\x1b[2J,0,1\n")
    assert priors_command("show", table, "-o", tmp_path / "t.svg").exit_code == 0
    stdout, svg_text = priors_command("show", table).stdout, (tmp_path / "t.svg").read_text()
    assert all(name in stdout and name in svg_text for name in ("[/bold]", r"$x_$ :smile:\x1b[2J"))
    assert "&lt;b&gt;" in svg_text


def test_a_figure_is_saved_and_not_overwritten(priors_command, tmp_path):
    command_line = "show", "ph2-paper", "ph2", "-o", tmp_path / "t.png"
    assert [priors_command(*command_line).exit_code for _ in range(2)] == [0, 1]
    with Image.open(tmp_path / "t.png") as image:
        assert image.format == "PNG"


@pytest.mark.parametrize("name", ["ham10000", "ham10000-7", "breast-ultrasound", "cxr4"])
def test_model_labelled_tables_say_so(priors_command, name):
    assert (
        "Model-labelled (claude, 3 samples), not clinically reviewed." in priors_command("show", name).stdout
    )
    assert "model-labelled, not clinically reviewed" in " ".join(
        find_line(priors_command("list").stdout, name)
    )
