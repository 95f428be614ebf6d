import openpyxl
import pytest

CONCEPTS = """\
images: photographs of moles
classes:
  - {name: nevus, aliases: [nv, common nevus], description: a benign mole}
  - {name: melanoma, aliases: [mel], parent: cancer}
groups:
  - name: network
    kind: exactly_one
    aliases: [PN]
    concepts:
      - {name: typical, description: thin, even lines}
      - {name: atypical, aliases: [AT]}
  - name: streaks
    kind: At most one
    description: lines at the edge
    concepts: [regular, irregular]
  - kind: independent
    concepts: [{name: veil, aliases: [BWV]}]
"""
TABLE = """\
group,concept,nevus,melanoma
network,typical,0.6,0.1
network,atypical,0.4,0.9
streaks,regular,0.2,0.05
streaks,irregular,0.1,0.4
,veil,0.05,0.75
"""


@pytest.fixture
def concepts(write_file):
    return write_file("moles.yaml", CONCEPTS)


@pytest.fixture
def table_path(write_file, concepts):
    """A table with its concept file beside it."""
    return write_file("moles.csv", TABLE)


@pytest.fixture
def write_workbook(tmp_path):
    def save_workbook(name, rows, merged=(), **more_sheets):
        book = openpyxl.Workbook()
        for sheet, lines in (
            (book.active, rows),
            *((book.create_sheet(t, 0), r) for t, r in more_sheets.items()),
        ):
            for line in lines:
                sheet.append(line)
        for cells in merged:
            book["Sheet"].merge_cells(cells)
        book.save(tmp_path / name)
        return tmp_path / name

    return save_workbook
