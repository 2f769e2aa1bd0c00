"""JSON and CSV, for programs: exact values in their base units."""

import csv
import io
from collections.abc import Iterable, Sequence

import orjson

from tracekit.render.escape import spreadsheet_text


def to_json(data: object) -> str:
    return orjson.dumps(data, option=orjson.OPT_INDENT_2 | orjson.OPT_APPEND_NEWLINE).decode()


def to_csv(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """None is an empty cell."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(header)
    writer.writerows([spreadsheet_text(c) if isinstance(c, str) else c for c in r] for r in rows)
    return text.getvalue()
