"""`tracekit costs`."""

from typing import Annotated

import typer

from tracekit.files import check_output
from tracekit_cli.output import Force, OutputFile, emit_as
from tracekit_cli.sources import Sources, open_run
from tracekit_cli.timing import FormatOption


def costs(
    sources: Sources = None,
    stages: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Cut the model into N pipeline stages.")
    ] = None,
    rank: Annotated[
        int | None, typer.Option(metavar="N", help="The rank to read; by default the first.")
    ] = None,
    output_format: FormatOption = "text",
    output: OutputFile = None,
    force: Force = False,
) -> None:
    """List what each operator of a step costs, in program order."""

    if output:
        check_output(output, force=force)
    result = open_run(sources).costs(rank=rank)
    emit_as(result, output_format, output, stages=stages)
