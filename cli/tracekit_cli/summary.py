"""`tracekit summary`."""

from typing import Annotated

import typer

from tracekit.files import check_output
from tracekit.render.selection import By, Clock, Sort
from tracekit_cli.output import Force, OutputFile, ReportFormat, emit_as, status
from tracekit_cli.ranks import Cluster, Jobs, Ranks
from tracekit_cli.reading import Strict
from tracekit_cli.sources import Sources, open_run


def summary(
    sources: Sources = None,
    by: Annotated[By, typer.Option(help="What a row is.")] = "module",
    sort: Annotated[Sort | None, typer.Option(help="What orders the rows.")] = None,
    clock: Annotated[
        Clock | None, typer.Option(help="Whose time the rows hold; the device's, if there is any.")
    ] = None,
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
    output_format: ReportFormat = "text",
    output: OutputFile = None,
    force: Force = False,
    strict: Strict = False,
    ranks: Ranks = None,
    jobs: Jobs = None,
    cluster: Cluster = None,
) -> None:
    """Show where the time went, in a run or in anyone's Kineto trace."""
    from tracekit.api.cluster import open_executor

    if output:
        check_output(output, force=force)
    run = open_run(sources, strict=strict)
    with open_executor(jobs, cluster) as executor:
        result = run.summary(
            by=by,
            sort=sort,
            clock=clock,
            top=top,
            depth=depth,
            focus=focus,
            peak_flops=peak_flops,
            ranks=ranks,
            executor=executor,
        )
    if output_format in ("json", "html") and (sort, top, depth, focus) != (None,) * 4:
        status(f"{output_format} holds every row: --sort, --top, --depth and --focus do not apply.")
    emit_as(result, output_format, output)
