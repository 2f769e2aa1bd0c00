"""`tracekit costs`."""

from collections.abc import Callable
from typing import Annotated

import typer

from tracekit.files import check_output
from tracekit_cli.output import Force, OutputFile, emit, screen, status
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
    from tracekit.render.data import to_json

    if output:
        check_output(output, force=force)
    result = open_run(sources).costs(rank=rank)
    formats: dict[str, Callable[[], str]] = {
        "text": lambda: result.to_text(stages=stages, **screen(output)),
        "json": lambda: to_json(result.to_dict(stages=stages)),
        "csv": lambda: result.to_csv(stages=stages),
        "markdown": lambda: result.to_markdown(stages=stages),
    }
    emit(formats[output_format](), output)
    if output_format == "csv":  # which has no place for them
        for warning in result.warnings:
            status(f"warning: {warning.message}")
