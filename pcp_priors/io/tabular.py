"""Reads CSV, TSV, xlsx and data frames as frames of text, and writes CSV."""

import csv
import io
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from pathlib import Path

import pandas as pd

from pcp_priors.errors import InputError, SizeLimitError
from pcp_priors.io import workbooks
from pcp_priors.io.files import PathLike, check_output_is_not_input, check_overwrite, iter_lines, write_text
from pcp_priors.io.formats import read_sheet_content
from pcp_priors.text import format_names, normalize_name

SEPARATORS = ",;\t|"
MAX_HEADER_ROW = 50
WRITE_CHUNK_SIZE = 4096  # Rows. Converting all rows to objects at once can take gigabytes.
DATA_FRAME_PATH = Path("the data frame")  # Its name in messages. Its parent is the working directory.
# A spreadsheet evaluates a cell that starts like this, so it is written behind an apostrophe.
FORMULA = re.compile(r"'*[=+\-@]")
# An image file name, a fraction or a percentage: a first row that contains one is data, not a header.
DATA_VALUE = re.compile(r"\.(png|jpe?g|tiff?|bmp|dcm|webp|gif|jp2)\b|\b0\.\d|\d%", re.IGNORECASE)

type Sheet = PathLike | pd.DataFrame
type Rows = Iterator[list[str]]  # The header comes first.
type RowSource = tuple[int, Callable[[], Rows]]  # The header's row number, and a function that iterates.


@dataclass(frozen=True)
class HeaderQuery:
    """The headings that identify the header of the sheet at `path`, and the advice if there is none."""

    path: Path
    names: tuple[str, ...]
    advice: str

    def score_row(self, cells: Sequence[str]) -> tuple[bool, int] | None:
        """Return a sort key for `cells` as the header, or None. A single cell may be a title."""
        matches = set(self.names).intersection(map(normalize_name, cells))
        return (sum(map(bool, cells)) > 1, len(matches)) if matches else None

    def make_error(self, first_line: str) -> InputError:
        """Return the error for a sheet that has no header and begins with `first_line`."""
        excerpt = first_line.strip()[:200]
        if not excerpt:
            return InputError(f"{self.path} is empty.\n{self.advice}")
        if DATA_VALUE.search(excerpt) and not excerpt.startswith(("{", "[")):
            return InputError(
                f"{self.path} has no header row. It begins with data: {excerpt}\n"
                f"Please add a header row that names each column, including {format_names(self.names[:2])}."
            )
        return InputError(
            f"{self.path} has no header that fits. It begins: {excerpt}\n{self.advice} "
            "If that row is data, add a header row above it."
        )


def get_sheet_path(source: Sheet) -> Path:
    """Return the path of `source`, or `DATA_FRAME_PATH` for a data frame."""
    return DATA_FRAME_PATH if isinstance(source, pd.DataFrame) else Path(source)


def read_sheet(
    source: Sheet,
    header_names: Collection[str],
    advice: str,
    check_size: Callable[[Rows], None] = lambda _: None,
    max_rows: int | None = None,
) -> pd.DataFrame:
    """Read a sheet as trimmed text.

    Args:
        source: A data frame, or a CSV, TSV or xlsx file, which may be compressed with gzip.
        header_names: The header is the first row with the most of these names. It also determines the
            separator or the worksheet.
        advice: The remedy in the error for a sheet without such a header.
        check_size: Receives the rows as a stream, so it can reject a large file in little memory.
        max_rows: A workbook with more filled rows below its header is rejected before it is parsed.

    Returns:
        The cells, indexed by the row numbers that a spreadsheet shows, without empty rows and columns.
        Headings keep their spelling, and may be empty or repeated.
    """
    path = get_sheet_path(source)
    query = HeaderQuery(path, tuple(map(normalize_name, header_names)), advice)
    if isinstance(source, pd.DataFrame):
        header_row, iter_rows = _open_frame(source, query)
    elif workbooks.is_zip_archive(content := read_sheet_content(path)):
        header_row, iter_rows = _open_worksheet(content, query, check_size, max_rows)
    else:
        header_row, iter_rows = _open_text(content, query)
    check_size(workbooks.limit_cell_count(iter_rows(), path))
    width = max(map(len, workbooks.limit_cell_count(iter_rows(), path)))
    rows = [[*map(_unescape_cell, row), *[""] * (width - len(row))] for row in iter_rows()]
    sheet = pd.DataFrame(rows, index=range(header_row, header_row + len(rows)), dtype=object)
    is_filled = sheet.to_numpy() != ""
    sheet = sheet.loc[is_filled.any(axis=1), is_filled.any(axis=0)]
    return sheet.iloc[1:].set_axis(list(sheet.iloc[0]), axis=1)


def check_csv_output(path: Path, inputs: Iterable[Path], force: bool) -> None:
    """Raise `InputError` if `path` is no CSV name, is one of `inputs`, or exists and `force` is False."""
    check_output_is_not_input(path, inputs)
    check_overwrite(path, force)
    if path.suffix.lower() in {".xlsx", ".xls", ".ods", ".tsv", ".json", ".gz"}:
        raise InputError(f"{path}: the sheet is written as CSV. Give a name that ends in .csv.")


def write_sheet(path: Path, sheet: pd.DataFrame) -> None:
    """Write `sheet` to `path` atomically, formatted by `format_sheet`."""
    write_text(path, format_sheet(sheet, path))


def format_sheet(sheet: pd.DataFrame, path: Path) -> str:
    """Return `sheet` as CSV, or as TSV if `path` ends in .tsv, with formulas escaped.

    Non-ASCII text gets a byte-order mark, without which Excel decodes it in a legacy code page.
    """
    stream = io.StringIO()
    writer = csv.writer(stream, delimiter="\t" if path.suffix.lower() == ".tsv" else ",", lineterminator="\n")
    writer.writerow(_escape_formulas(sheet.columns))
    for start in range(0, len(sheet), WRITE_CHUNK_SIZE):
        chunk = sheet.iloc[start : start + WRITE_CHUNK_SIZE]
        writer.writerows(map(_escape_formulas, chunk.to_numpy(dtype=object, na_value="")))
    text = stream.getvalue()
    return text if text.isascii() else f"\N{BYTE ORDER MARK}{text}"


def _open_frame(frame: pd.DataFrame, query: HeaderQuery) -> RowSource:
    """Rows are numbered as in a file. A named index, as after `set_index("concept")`, is a column."""

    def format_column(column: pd.Series) -> list[str]:
        text = column.astype(str).fillna("")  # Unlike `tolist`, this keeps a float32's 0.52 as "0.52".
        return (text.str.removesuffix(".0") if column.dtype.kind == "f" else text).tolist()

    levels = [level for level, name in enumerate(frame.index.names) if name is not None and name not in frame]
    frame = frame.reset_index(levels) if levels else frame
    header = [*map(str, frame.columns)]
    if not query.score_row(header):
        raise query.make_error(", ".join(header))
    columns = [format_column(column) for _, column in frame.items()]
    return 1, lambda: chain([header], map(list, zip(*columns, strict=True)))


def _open_text(content: bytes, query: HeaderQuery) -> RowSource:
    open_lines = partial(iter_lines, content, query.path, save_as='"CSV UTF-8" or as an .xlsx workbook')
    candidates = [
        (score, number, separator)
        for number, line in enumerate(islice(open_lines(), MAX_HEADER_ROW), 1)
        for separator in SEPARATORS
        if (score := query.score_row([cell.strip(' "\r\n') for cell in line.split(separator)]))
    ]
    if not candidates:
        raise query.make_error(next(filter(str.strip, islice(open_lines(), MAX_HEADER_ROW)), ""))
    # On a tie within a row, the comma loses: it is the separator that also occurs inside headings.
    _, header_row, separator = max(candidates, key=lambda item: (item[0], -item[1], item[2] != ","))

    def iter_rows() -> Rows:
        number = header_row
        lines = islice(open_lines(), header_row - 1, None)
        try:  # Without `strict`, an unclosed quote would silently consume the rows below it.
            for row in csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True):
                yield row
                number += 1
        except csv.Error as error:
            raise InputError(
                f"{query.path}, row {number}: not readable as CSV ({error}). "
                "Look for an unclosed quote, or for text after a closing one."
            ) from error

    return header_row, iter_rows


def _open_worksheet(
    content: bytes, query: HeaderQuery, check_size: Callable[[Rows], None], max_rows: int | None
) -> RowSource:
    def check_row_count(row_count: int) -> None:
        if max_rows and row_count > max_rows:
            raise SizeLimitError(
                f"{query.path} has more than {max_rows:,} rows below its header, the limit. "
                "Is it the right file?"
            )

    row_counts = workbooks.count_filled_rows(content, query.path) if max_rows else {}
    # Opening a workbook parses all its strings, so one whose smallest worksheet is too large stops here.
    check_row_count(min(filter(None, row_counts.values()), default=0) - MAX_HEADER_ROW)
    with workbooks.open_workbook(content, query.path) as workbook:
        first_rows = {
            worksheet.title: workbooks.read_first_rows(worksheet, MAX_HEADER_ROW)
            for worksheet in workbook.worksheets
            if worksheet.sheet_state == "visible"
        }
        title, header_row = _find_worksheet_header(first_rows, query)
        check_size(iter(first_rows[title][header_row - 1 :]))
        check_row_count(row_counts.get(workbooks.get_member_name(workbook[title]), 0) - header_row)
        rows = workbooks.read_rows(workbook[title], query.path)
    return header_row, lambda: islice(rows, header_row - 1, None)


def _find_worksheet_header(first_rows: dict[str, list[list[str]]], query: HeaderQuery) -> tuple[str, int]:
    candidates = [
        (score, number, title)
        for title, rows in first_rows.items()
        for number, row in enumerate(rows, 1)
        if (score := query.score_row(row))
    ]
    if not candidates:
        lines = (" | ".join(row) for rows in first_rows.values() for row in rows if any(row))
        raise query.make_error(next(lines, ""))
    best_score, header_row, title = max(candidates, key=lambda candidate: candidate[0])
    tied_titles = dict.fromkeys(title for score, _, title in candidates if score == best_score)
    if len(tied_titles) > 1:
        raise InputError(
            f"{query.path}: each of the worksheets {format_names(tied_titles)} could be meant. "
            "Hide all but one."
        )
    return title, header_row


def _escape_formulas(cells: Iterable[object]) -> list[object]:
    return [f"'{cell}" if isinstance(cell, str) and FORMULA.match(cell) else cell for cell in cells]


def _unescape_cell(cell: str) -> str:
    cell = cell.strip()
    return cell[1:] if cell.startswith("'") and FORMULA.match(cell) else cell
