"""The options of the commands that read many ranks."""

from typing import Annotated

import typer

from tracekit.numbering import parse_numbers

Ranks = Annotated[
    str | None, typer.Option("--ranks", metavar="LIST", help="Read only these ranks, as in 0-3,7.")
]
Jobs = Annotated[
    int | None,
    typer.Option(
        "--jobs", "-j", metavar="N", help="Read ranks in N processes. The default is one a core."
    ),
]
Cluster = Annotated[
    str | None,
    typer.Option(
        "--cluster",
        metavar="ADDRESS",
        help="Read ranks on a Dask cluster, tcp://HOST:8786, whose workers see the same paths.",
    ),
]


def chosen_ranks(text: str | None) -> list[int] | None:
    return None if text is None else parse_numbers(text, "--ranks")
