"""`tracekit summary`."""

from typing import Annotated, Literal

import typer

from tracekit.files import check_output
from tracekit.render.selection import By, Sort
from tracekit_cli.output import Force, OutputFile, emit, screen, status
from tracekit_cli.ranks import Cluster, Jobs, Ranks, chosen_ranks
from tracekit_cli.reading import Strict
from tracekit_cli.sources import Sources, open_run

Format = Literal["text", "json", "csv", "markdown", "html"]


def summary(
    sources: Sources = None,
    by: Annotated[By, typer.Option(help="What a row is.")] = "module",
    sort: Annotated[Sort | None, typer.Option(help="What orders the rows.")] = None,
    top: Annotated[int | None, typer.Option(metavar="N", help="Show N rows; 0 shows all.")] = None,
    depth: Annotated[
        int | None, typer.Option(metavar="N", help="Show modules to N levels below the root.")
    ] = None,
    focus: Annotated[
        str | None,
        typer.Option(
            metavar="MODULE", help="Keep one module: its path, the path's end, or a * pattern."
        ),
    ] = None,
    peak_flops: Annotated[
        float | None,
        typer.Option(
            metavar="FLOP/S", help="One device's peak, such as 312e12, for the share of it."
        ),
    ] = None,
    output_format: Annotated[Format, typer.Option("--format", help="How to write it.")] = "text",
    output: OutputFile = None,
    force: Force = False,
    strict: Strict = False,
    ranks: Ranks = None,
    jobs: Jobs = None,
    cluster: Cluster = None,
) -> None:
    """Show where the time went, in a run or in anyone's Kineto trace."""
    from tracekit.api.cluster import open_executor
    from tracekit.render.data import to_json

    if output:
        check_output(output, force=force)
    run, chosen = open_run(sources, strict=strict), chosen_ranks(ranks)
    with open_executor(jobs, cluster) as executor:
        result = run.summary(
            by=by,
            sort=sort,
            top=top,
            depth=depth,
            focus=focus,
            peak_flops=peak_flops,
            ranks=chosen,
            executor=executor,
        )
    if output_format in ("json", "html") and (sort, top, depth, focus) != (None,) * 4:
        status(f"{output_format} holds every row: --sort, --top, --depth and --focus do not apply.")
    formats = {
        "text": lambda: result.to_text(**screen(output)),
        "json": lambda: to_json(result.to_dict()),
        "csv": result.to_csv,
        "markdown": result.to_markdown,
        "html": result.to_html,
    }
    emit(formats[output_format](), output)
