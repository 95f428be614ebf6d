"""A blinded workbook in which a reader annotates images: pictures, descriptions and drop-down lists."""

import io
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from openpyxl import Workbook
from openpyxl.drawing.image import Image as Drawing
from openpyxl.drawing.spreadsheet_drawing import AnchorMarker, TwoCellAnchor
from openpyxl.styles import Alignment, Border, Font, PatternFill, Side
from openpyxl.utils import get_column_letter
from openpyxl.utils.units import pixels_to_EMU, pixels_to_points
from openpyxl.worksheet.datavalidation import DataValidation
from openpyxl.worksheet.worksheet import Worksheet
from PIL import Image, ImageDraw, ImageFont

from pcp_priors import InputError, Kind, PriorTable
from pcp_priors.concepts import NONE_ANSWER, ConceptVariable
from pcp_priors.io.files import write_bytes
from pcp_priors.io.formats import MAX_SHEET_MEGABYTES
from pcp_priors.io.workbook_writing import serialize_workbook, write_text_cell
from pcp_priors.text import escape_control_characters, truncate_text
from pcp_train.data.image_codes import CANNOT_TELL, format_image_code
from pcp_train.images.base import ImageFile, UnreadableImageError
from pcp_train.images.preprocessing import Preprocessing

PRIVACY_NOTICE = "This file holds patients' images. Share it only as you would share them."
INSTRUCTIONS = (
    "On the sheet Images, each row is one image. Choose each answer from its cell's drop-down list.",
    f'Judge by the picture alone. Choose "{CANNOT_TELL}", or leave a cell empty, if you are not sure.',
    "The rows are in a random order, and you may stop at any row. Zoom in to see a picture's detail.",
    "The code under each picture must be the code of its row. Leave the codes and headings as they are.",
    "Save the file as .xlsx and send it back. A second reader fills in a separate, empty copy.",
)
HEADER_ROW = 2
THUMBNAIL_COLUMN = 2
DISPLAY_SIZE = 400  # pixels. Excel limits a row's height to 545
MARGIN = 6  # pixels around a picture, which must lie inside its cell to be sorted with its row
STORED_SIZE = 1024  # pixels: the limit on a stored picture's longer side, which zooming reveals
CAPTION_FRACTION = 0.05  # the height of the code under a picture, relative to the picture's longer side
PIXELS_PER_CHARACTER = 6  # the unit of column widths is 6 pixels on macOS and 7 elsewhere
INSTRUCTION_WIDTH = 110  # characters
MAX_PROMPT_LENGTH = 255  # Excel reports a file with a longer one as damaged
MAX_MEGABYTES = 0.9 * MAX_SHEET_MEGABYTES  # below the limit for reading, since saving again may enlarge it
CENTERED = Alignment(horizontal="center", vertical="center", wrap_text=True)
GRID_LINE = Side("thin", "BBBBBB")
CELL_BORDER = Border(left=GRID_LINE, right=GRID_LINE, top=GRID_LINE, bottom=GRID_LINE)
HEADER_FILL = PatternFill("solid", "EDEDED", "EDEDED")
NOTICE_FONT = Font(name="Calibri", size=11, bold=True, color="B00020")
HEADING_FONT = Font(name="Calibri", size=11, bold=True)


def write_annotation_workbook(
    path: Path,
    files: Sequence[ImageFile],
    table: PriorTable,
    preprocessing: Preprocessing,
    is_verification: bool,
) -> None:
    """Write a workbook that holds no diagnosis, prediction or file name.

    Args:
        path: The xlsx file to write.
        files: The images. The rows are in digest order, as the order of selection depends on the classes.
        table: The concepts, with their descriptions. Its classes and priors are not written.
        preprocessing: The run's, whose intensity range the pictures use.
        is_verification: Whether the images are held out, so that `--examples` must refuse the workbook.

    Raises:
        InputError: An image is unreadable, or the workbook would be too large to read back.
    """
    by_code = dict(sorted((format_image_code(file.digest, is_verification), file) for file in files))
    with ThreadPoolExecutor(4) as pool:  # few threads, as each holds an image at full resolution
        thumbnails = [*pool.map(lambda code: _render_thumbnail(by_code[code], code, preprocessing), by_code)]
    megabytes = sum(map(len, thumbnails)) / 10**6
    if megabytes > MAX_MEGABYTES:
        raise InputError(
            f"{path} would have {megabytes:.0f} MB of pictures, and the limit is {MAX_MEGABYTES:.0f} MB. "
            f"Give a count (--count) below {int(len(thumbnails) * MAX_MEGABYTES / megabytes):,}."
        )
    workbook = Workbook()
    sheet = workbook.worksheets[0]
    sheet.title = "Images"
    _fill_images(sheet, [*by_code], thumbnails, table)
    _fill_instructions(workbook.create_sheet("Instructions"), table)
    _add_drop_down_lists(sheet, workbook.create_sheet("Choices"), table, len(thumbnails))
    write_bytes(path, serialize_workbook(workbook, path))


def _render_thumbnail(file: ImageFile, code: str, preprocessing: Preprocessing) -> bytes:
    """Return a square JPEG without metadata. Its caption exposes a picture that has left its row."""
    try:
        image = preprocessing.render_image(file, STORED_SIZE)
    except UnreadableImageError as error:
        raise InputError(f"{file.path} cannot be read: {error}.") from error
    if (scale := DISPLAY_SIZE / max(image.size)) > 1:
        image = image.resize((round(image.width * scale), round(image.height * scale)))
    image_side = max(image.size)
    caption_height = round(image_side * CAPTION_FRACTION)
    side = image_side + caption_height
    canvas = Image.new("RGB", (side, side))
    canvas.paste(image, ((side - image.width) // 2, (image_side - image.height) // 2))
    font = ImageFont.load_default(0.7 * caption_height)
    ImageDraw.Draw(canvas).text((side / 2, side - caption_height / 2), code, "silver", font, anchor="mm")
    content = io.BytesIO()
    canvas.save(content, "JPEG", quality=92, subsampling=0)
    return content.getvalue()


def _fill_images(
    sheet: Worksheet, codes: Sequence[str], thumbnails: Sequence[bytes], table: PriorTable
) -> None:
    notice = write_text_cell(sheet, 1, 1, PRIVACY_NOTICE)
    notice.font, notice.alignment = NOTICE_FONT, Alignment()
    write_text_cell(sheet, 1, THUMBNAIL_COLUMN + 1, "See the sheet Instructions.").alignment = Alignment()
    cell_size = DISPLAY_SIZE + 2 * MARGIN
    widths = {"image": 18, table.get_unique_heading("picture"): cell_size // PIXELS_PER_CHARACTER}
    for variable in table.variables:
        longest = max(map(len, (variable.column, CANNOT_TELL, *table.get_answer_names(variable))))
        widths[variable.column] = min(longest + 3, 24)
    widths[table.get_unique_heading("note")] = 30
    rows = range(HEADER_ROW + 1, HEADER_ROW + 1 + len(codes))
    for row, code, thumbnail in zip(rows, codes, thumbnails, strict=True):
        write_text_cell(sheet, row, 1, code)
        sheet.row_dimensions[row].height = pixels_to_points(cell_size)
        corners = (
            AnchorMarker(THUMBNAIL_COLUMN - 1, offset, row - 1, offset)
            for offset in map(pixels_to_EMU, (MARGIN, MARGIN + DISPLAY_SIZE))
        )
        drawing = Drawing(io.BytesIO(thumbnail))
        drawing.anchor = TwoCellAnchor("twoCell", *corners)
        sheet.add_image(drawing)
    for column, (heading, width) in enumerate(widths.items(), 1):
        header = write_text_cell(sheet, HEADER_ROW, column, heading)
        header.font, header.fill, header.alignment = HEADING_FONT, HEADER_FILL, CENTERED
        sheet.column_dimensions[get_column_letter(column)].width = width
        for row in rows:
            cell = sheet.cell(row, column)
            cell.alignment, cell.border = CENTERED, CELL_BORDER
            cell.number_format = "@"  # text: otherwise Excel turns the answer "1-2" into a date
    sheet.freeze_panes = f"{get_column_letter(THUMBNAIL_COLUMN + 1)}{HEADER_ROW + 1}"


def _add_drop_down_lists(sheet: Worksheet, choices: Worksheet, table: PriorTable, row_count: int) -> None:
    """List the answers in `choices`: an inline list allows no comma, and only 255 characters."""
    choices.sheet_state = "hidden"
    for column, variable in enumerate(table.variables, 1):
        answers = (*table.get_answer_names(variable), CANNOT_TELL)
        for row, answer in enumerate(answers, 1):
            write_text_cell(choices, row, column, answer)
        source, target = get_column_letter(column), get_column_letter(THUMBNAIL_COLUMN + column)
        prompt = escape_control_characters("\n".join(_describe_variable(variable, table)))
        if len(prompt.encode("utf-16-le")) > 2 * MAX_PROMPT_LENGTH:
            prompt = f"{truncate_text(prompt, 110)}\nSee the sheet Instructions."
        validation = DataValidation(
            "list",
            f"{choices.title}!${source}$1:${source}${len(answers)}",
            allow_blank=True,
            showErrorMessage=True,
            error="Choose an answer from the list, or leave the cell empty.",
            showInputMessage=bool(prompt),
            prompt=prompt or None,
        )
        validation.add(f"{target}{HEADER_ROW + 1}:{target}{HEADER_ROW + row_count}")
        sheet.add_data_validation(validation)


def _fill_instructions(sheet: Worksheet, table: PriorTable) -> None:
    """Write one column only, so that `read_sheet` never mistakes a row for the header."""
    sheet.column_dimensions["A"].width = INSTRUCTION_WIDTH
    write_text_cell(sheet, 1, 1, PRIVACY_NOTICE).font = NOTICE_FONT
    sections = [("What to do", [*INSTRUCTIONS, table.vocabulary.caveat])]
    for variable in table.variables:
        answers = f"Answers: {' / '.join(table.get_answer_names(variable))}"
        sections.append((variable.column, [answers, *_describe_variable(variable, table)]))
    for title, lines in sections:
        write_text_cell(sheet, sheet.max_row + 2, 1, title).font = HEADING_FONT
        for line in filter(None, lines):
            write_text_cell(sheet, sheet.max_row + 1, 1, line)


def _describe_variable(variable: ConceptVariable, table: PriorTable) -> list[str]:
    concepts = [table.concepts[index] for index in variable.members]
    lines = [concepts[0].group_description]
    if variable.kind is Kind.INDEPENDENT:
        lines.append(concepts[0].description)
    else:
        lines += [f"{concept.name}: {concept.description}" for concept in concepts if concept.description]
    if variable.kind is Kind.AT_MOST_ONE:
        lines.append(f"{NONE_ANSWER}: the image shows none of these.")
    return [*filter(None, lines)]
