"""The `pcp-priors` command."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

import pcp_priors
from pcp_priors.console import (
    Force,
    create_cli_app,
    handle_cli_errors,
    print_error,
)
from pcp_priors.io.files import check_output_is_not_input
from pcp_priors.layout_options import LAYOUT_OPTIONS, add_layout_options
from pcp_priors.text import escape_control_characters, format_count, format_names
lazy from pcp_priors.concept_file import find_concept_file
lazy from pcp_priors.initialization import CONCEPT_FILE, TABLE_FILE, check_init_directory, read_labels
lazy from pcp_priors.table_io import check_destination

app = create_cli_app("Make and check prior tables: how often each concept occurs in each class.")

MAX_LISTED_DISPUTES = 10
SERVER_OPTIONS = ("base_url", "parallel", "timeout")
FLAGS = frozendict(
    patient_columns="--patient-column", ignore_columns="--ignore-column", missing_values="--missing-value"
)
# For each source of `generate`: the other options that it needs, and those that it also takes.
SOURCES: frozendict[str, tuple[tuple[str, ...], tuple[str, ...]]] = frozendict(
    annotations=(("out",), ("concepts", *LAYOUT_OPTIONS)),
    llm=(("out", "concepts"), ("samples", *SERVER_OPTIONS)),
    prompt=(("concepts",), ("samples",)),
    replies=(("out", "concepts", "model"), ()),
)

Table = Annotated[Path, typer.Argument(help="A table's file (CSV, TSV or xlsx), or a built-in table's name.")]
Concepts = Annotated[
    Path | None, typer.Option(help="A concept file or a built-in name, if not the one beside the table.")
]
Llm = Annotated[str | None, typer.Option(metavar="MODEL", help="The language model to ask.")]
BaseUrl = Annotated[
    str | None,
    typer.Option(metavar="URL", help="An OpenAI-compatible server, if not OPENAI_BASE_URL or OpenAI."),
]
Timeout = Annotated[float | None, typer.Option(help="Seconds to wait for one reply.  [default: 300]")]


@app.command("list")
@handle_cli_errors()
def list_tables() -> None:
    """List the built-in tables. A name works wherever a table does."""
    for name, about, vocabulary in pcp_priors.list_tables():
        print(f"{name:<13} {_format_size(vocabulary):<23} {about}")


@app.command()
@handle_cli_errors()
@add_layout_options("image_column", "label_column", "subtype_column")
def init(
    directory: Annotated[
        Path, typer.Argument(metavar="DIR", help="Where to write priors.yaml and priors.csv.")
    ],
    source: Annotated[
        Path | None,
        typer.Option("--from", metavar="NAME", help="A built-in name, a table or a concept file."),
    ] = None,
    data: Annotated[
        Path | None,
        typer.Option(
            metavar="SHEET", help="Take the classes from this manifest, and list its subtype columns."
        ),
    ] = None,
    layout: Any = None,
    llm: Llm = None,
    images: Annotated[
        str | None, typer.Option(metavar="TEXT", help="With --llm or --data: what the images are.")
    ] = None,
    classes: Annotated[
        list[str] | None,
        typer.Option(metavar="A,B", help="With --llm: the classes, with commas between them."),
    ] = None,
    base_url: BaseUrl = None,
    timeout: Timeout = None,
    force: Force = False,
) -> None:
    """Start a concept file and a table to edit.

    The concepts are a commented example, those of another table, or drafted by a language model. With
    --data, the classes and subtypes are those of your own sheet.
    """
    if layout and not data:
        raise typer.BadParameter("--image-column, --label-column and --subtype-column need --data.")
    drafting = _filter_options(llm=llm, classes=classes, base_url=base_url, timeout=timeout)
    is_complete = llm and images and bool(classes) != bool(data) and not source
    if (drafting or (images and not data)) and not is_complete:
        raise typer.BadParameter(
            "to have concepts drafted, give --llm, --images and either --classes or --data, and no --from."
        )
    draft = None
    if llm and images:
        check_init_directory(directory, force)
        if data:
            classes = read_labels(data, layout)
            print_error(f"Sending only --images and these classes: {format_names(classes, len(classes))}.")
        elif classes and len(classes) == 1:
            classes = classes[0].split(",")
        draft = pcp_priors.draft_concepts(llm, images, classes or [], _build_server(drafting))
    table = pcp_priors.start(directory, draft or source, data=data, layout=layout, images=images, force=force)
    lines = [f"Wrote {directory / CONCEPT_FILE} and {directory / TABLE_FILE}: {_format_size(table)}."]
    if data:
        lines.append(f"Classes: {format_names(table.classes)}.")
    if data and not (draft or source):
        lines.append(
            f"The concepts are an example. Replace them with your own in {directory / CONCEPT_FILE}."
        )
    lines.append(table.vocabulary.caveat)
    if table.is_blank:
        lines.append("The table is empty. Fill it in, `export` it for an expert, or `generate` its numbers.")
    _print_lines(*lines)


@app.command()
@handle_cli_errors()
@add_layout_options()
def generate(
    more_replies: Annotated[list[Path] | None, typer.Argument(metavar="FILE", hidden=True)] = None,
    annotations: Annotated[
        Path | None, typer.Option(help="Count a manifest with annotations, or a sheet of WBCatt's or PH2's.")
    ] = None,
    llm: Llm = None,
    prompt: Annotated[bool, typer.Option("--prompt", help="Print a prompt to paste into any chat.")] = False,
    replies: Annotated[
        list[Path] | None, typer.Option(metavar="FILE...", help="Read a chat's replies, one to a file.")
    ] = None,
    concepts: Concepts = None,
    out: Annotated[Path | None, typer.Option("--out", "-o", help="The table to write, as CSV.")] = None,
    model: Annotated[str | None, typer.Option(metavar="NAME", help="The model that wrote --replies.")] = None,
    samples: Annotated[
        int | None, typer.Option(min=1, help="How many times to ask.  [default: 5, or 1 with --prompt]")
    ] = None,
    base_url: BaseUrl = None,
    parallel: Annotated[int | None, typer.Option(min=1, help="Requests at once.  [default: 4]")] = None,
    timeout: Timeout = None,
    layout: Any = None,
    force: Force = False,
) -> None:
    """Make a table from annotations or a language model.

    Give one of --annotations, --llm, --prompt and --replies. Only training rows are counted where a sheet
    has splits.
    """
    if out and not concepts and (concepts := find_concept_file(out)):
        print_error(f"Using the concept file {concepts}.")
    if more_replies and not replies:
        raise typer.BadParameter(f"{more_replies[0]} follows no option. Only --replies takes several files.")
    options = _filter_options(
        annotations=annotations, llm=llm, prompt=prompt, replies=replies, out=out, model=model
    )
    options |= _filter_options(
        concepts=concepts, samples=samples, base_url=base_url, parallel=parallel, timeout=timeout
    )
    _check_source(options | _filter_options(**vars(layout) if layout else {}))
    if not out:
        _print_prompts(pcp_priors.read_concepts(options["concepts"]), samples or 1)
        return
    inputs = [annotations] if annotations else [*(replies or ()), *(more_replies or ())]
    check_output_is_not_input(out, inputs)
    check_destination(out, pcp_priors.read_concepts(concepts) if concepts else None, force)
    if annotations:
        table = pcp_priors.count_table(annotations, layout, concepts)
    elif llm:
        table = pcp_priors.ask_model(
            llm, options["concepts"], server=_build_server(options), **_filter_options(samples=samples)
        )
    else:
        table = pcp_priors.read_replies(inputs, options["model"], options["concepts"])
    _write_table(table, out, force)


@app.command()
@handle_cli_errors()
def validate(
    table: Table,
    concepts: Concepts = None,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print the findings and the cells as JSON.")
    ] = False,
    strict: Annotated[bool, typer.Option("--strict", help="Treat warnings as errors.")] = False,
) -> None:
    """Check a table, and report each error by its cell, and say what it can teach."""
    validation = pcp_priors.validate(table, concepts, strict=strict)
    if as_json:
        print(json.dumps(validation.to_dict()))
    else:
        lines = [validation.to_text()]
        if validation.table and (identifiability := validation.identifiability):
            lines += [f"{table} is valid: {_format_size(validation.table)}.", *identifiability.format_lines()]
        _print_lines(*lines)
    raise typer.Exit(0 if validation.valid else 1)


@app.command()
@handle_cli_errors()
def show(
    table: Table,
    other: Annotated[Path | None, typer.Argument(help="A second table, to see how it differs.")] = None,
    concepts: Concepts = None,
    out: Annotated[
        Path | None, typer.Option("--out", "-o", help="Draw to a .png, .svg or .pdf file.")
    ] = None,
    force: Force = False,
) -> None:
    """Draw a heat map of a table, or of how two differ."""
    heat = pcp_priors.heat_map(table, other, concepts)
    if out:
        heat.save(out, force=force)
        _print_lines(f"Wrote {out}.")
    else:
        heat.print()


@app.command()
@handle_cli_errors()
def export(
    table: Annotated[Path, typer.Argument(help="A table, full or not, a built-in name, or a concept file.")],
    out: Annotated[Path, typer.Option("--out", "-o", help="The workbook to write, as .xlsx.")],
    concepts: Concepts = None,
    force: Force = False,
) -> None:
    """Write a workbook for an expert. It reads back as a table."""
    _print_lines(
        f"Wrote {out}: {_format_size(pcp_priors.export_workbook(table, out, concepts, force=force))}."
    )


@app.command()
@handle_cli_errors()
def pool(
    tables: Annotated[list[Path], typer.Argument(metavar="TABLE...", help="Two tables or more.")],
    out: Annotated[Path, typer.Option("--out", "-o", help="The table to write, as CSV.")],
    weights: Annotated[
        str | None, typer.Option(metavar="2,1", help="One for each table, with commas between them.")
    ] = None,
    by_counts: Annotated[
        bool, typer.Option("--by-counts", help="Weight each cell by its own counts.")
    ] = False,
    concepts: Concepts = None,
    force: Force = False,
) -> None:
    """Average the tables of several experts, models or publications."""
    try:
        numbers = None if weights is None else [*map(float, weights.split(","))]
    except ValueError:
        raise typer.BadParameter(
            "write --weights as numbers with commas between them, such as 2,1."
        ) from None
    check_output_is_not_input(out, tables)
    _write_table(pcp_priors.pool(tables, numbers, concepts, by_counts=by_counts), out, force)


@app.command()
@handle_cli_errors()
def perturb(
    table: Table,
    kind: Annotated[
        str, typer.Option(help="jitter, hedge, overconfident, coarse, mistakes or small-sample.")
    ],
    level: Annotated[float, typer.Option(help="From 0, which changes nothing, to 1.")],
    out: Annotated[Path, typer.Option("--out", "-o", help="The table to write, as CSV.")],
    seed: Annotated[int, typer.Option(help="The same seed gives the same table.")] = 0,
    force: Force = False,
) -> None:
    """Add noise to a table, of a kind that real tables have."""
    check_output_is_not_input(out, [table])
    original = pcp_priors.read_table(table)
    perturbed = pcp_priors.perturb(original, kind, level, seed)
    pcp_priors.write_table(perturbed, out, force=force)
    _print_lines(
        f"Wrote {out}: a cell moved by {abs(perturbed.priors - original.priors).mean():.3f} on average."
    )


def _filter_options(**options: Any) -> dict[str, Any]:
    return {
        name: value for name, value in options.items() if value is not False and value not in (None, "", ())
    }


def _check_source(options: dict[str, Any]) -> None:
    def format_flags(names: list[str]) -> str:
        return " and ".join(FLAGS.get(name, f"--{name.replace('_', '-')}") for name in names)

    if len(sources := [name for name in SOURCES if name in options]) != 1:
        raise typer.BadParameter("give one of --annotations, --llm, --prompt and --replies.")
    required, optional = SOURCES[sources[0]]
    if missing := [name for name in required if name not in options]:
        raise typer.BadParameter(f"{format_flags(sources)} needs {format_flags(missing)}.")
    if unused := [name for name in options if name not in (*sources, *required, *optional)]:
        raise typer.BadParameter(f"{format_flags(sources)} does not go with {format_flags(unused)}.")


def _build_server(options: dict[str, Any]) -> pcp_priors.Server:
    return pcp_priors.Server(**{name: options[name] for name in SERVER_OPTIONS if name in options})


def _write_table(table: pcp_priors.PriorTable, out: Path, force: bool) -> None:
    pcp_priors.write_table(table, out, force=force)
    _print_lines(f"Wrote {out}: {_format_size(table)}.", table.provenance.summary if table.provenance else "")
    if disputed_cells := pcp_priors.disputes(table):
        cell_count = format_count(len(disputed_cells), "cell")
        _print_lines(f"Opinions disagree in {cell_count}. `show` marks them. The widest:")
        for cell in disputed_cells[:MAX_LISTED_DISPUTES]:
            _print_lines(f'  "{cell.id}" in "{cell.label}": {cell.low:.2f} to {cell.high:.2f}')


def _print_prompts(vocabulary: pcp_priors.Vocabulary, samples: int) -> None:
    prompts = pcp_priors.chat_prompts(vocabulary, samples)
    names = format_names(vocabulary.classes, len(vocabulary.classes))
    print_error(f"The prompt contains no images or rows, only the concept file, with these classes: {names}.")
    if len(prompts) == 1:
        _print_lines(*prompts)
        return
    for number, prompt in enumerate(prompts, 1):
        _print_lines(
            f"----- Prompt {number} of {len(prompts)}: paste it into a new chat. -----\n\n{prompt}\n"
        )
    print_error(
        f"Save each reply in its own file, then pass all {len(prompts)} files to --replies, in any order."
    )


def _print_lines(*lines: str) -> None:
    print(escape_control_characters("\n".join(filter(None, lines))))


def _format_size(table: pcp_priors.PriorTable | pcp_priors.Vocabulary) -> str:
    return f"{format_count(len(table.concepts), 'concept')}, {format_count(len(table.classes), 'class')}"
