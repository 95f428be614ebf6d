import openpyxl
import pytest

from pcp_priors import InputError, Layout, read_concepts, read_table, start, validate

SUBTYPES = [("nv", "2"), ("nv", "3"), ("mel", "3"), ("mel", "5")]


@pytest.fixture
def manifest_path(write_file):
    rows = "".join(
        f"{index}.png,{label},{grade},P{index},2020-01-{index % 28 + 1:02}\n"
        for index, (label, grade) in enumerate(SUBTYPES * 10)
    )
    return write_file("sheet.csv", f"image,label,grade,case id,date\n{rows}")


def test_init_takes_the_classes_from_a_sheet_and_lists_subtype_columns(
    priors_command, manifest_path, tmp_path
):
    result = priors_command("init", tmp_path / "new", "--data", manifest_path)
    vocabulary = read_concepts(tmp_path / "new" / "priors.yaml")
    assert (vocabulary.classes, vocabulary.images) == (("mel", "nv"), "")
    assert '"grade": mel:3 (10), mel:5 (10), nv:2 (10), nv:3 (10)' in result.stderr
    assert not any(f'"{column}"' in result.stderr for column in ("case id", "date"))
    assert "# Describe what each" in (tmp_path / "new" / "priors.yaml").read_text()


def test_prompts_and_workbooks_ask_by_subtype(priors_command, manifest_path, concepts, tmp_path):
    priors_command("init", tmp_path, "--data", manifest_path, "--subtype-column", "grade", "--from", concepts)
    diagnosis = validate(tmp_path / "priors.csv").draft.get_diagnosis("nv:2")
    assert (diagnosis.parent, diagnosis.description) == ("nv", "a benign mole; grade 2")

    result = priors_command("generate", "--prompt", "--concepts", tmp_path / "priors.yaml")
    assert '"mel:3", "mel:5", "nv:2", "nv:3"' in result.stderr
    assert "nv:2" in result.stdout
    assert not any(value in result.stdout for value in ("P1", ".png", "2020"))

    priors_command("export", tmp_path / "priors.yaml", "-o", tmp_path / "book.xlsx")
    header = list(openpyxl.load_workbook(tmp_path / "book.xlsx")["Priors"].values)[1]
    assert header[4:8] == ("mel:3", "mel:5", "nv:2", "nv:3")
    assert validate(tmp_path / "book.xlsx").draft.get_diagnosis("nv:2") == diagnosis


def test_the_sheet_is_never_overwritten(manifest_path, tmp_path):
    path = manifest_path.rename(tmp_path / "priors.csv")
    with pytest.raises(InputError, match="also an input"):
        start(tmp_path, data=path, layout=Layout(subtype_column="grade"), force=True)


def test_a_new_table_is_invalid_until_it_is_filled(priors_command, tmp_path):
    assert "The table is empty" in priors_command("init", tmp_path / "new").stdout
    assert {finding.code for finding in validate(tmp_path / "new" / "priors.csv").findings} == {"empty-cell"}
    assert "# Describe what each finding looks like" in (tmp_path / "new" / "priors.yaml").read_text()


def test_a_built_in_table_is_copied_whole(priors_command, tmp_path):
    priors_command("init", tmp_path, "--from", "ph2")
    copy, original = read_table(tmp_path / "priors.csv"), read_table("ph2")
    assert (copy.to_dict(), copy.vocabulary) == (original.to_dict(), original.vocabulary)
    assert copy.provenance == original.provenance


def test_a_concept_file_gives_an_empty_table(concepts, tmp_path):
    start(tmp_path / "new", concepts)
    assert validate(tmp_path / "new" / "priors.csv").draft.vocabulary == read_concepts(concepts)


@pytest.mark.parametrize("name", ["priors.csv", "priors.yaml", "priors.yml"])
def test_nothing_is_written_beside_or_over_a_users_files(write_file, tmp_path, name):
    existing = write_file(name, "mine")
    with pytest.raises(InputError, match="--force"):
        start(tmp_path)
    assert (list(tmp_path.iterdir()), existing.read_text()) == ([existing], "mine")


def test_a_file_is_not_an_output_directory(table_path):
    with pytest.raises(InputError, match="is a file"):
        start(table_path, force=True)
