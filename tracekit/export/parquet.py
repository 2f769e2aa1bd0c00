"""Writes the table of events as Parquet."""

import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from tracekit.errors import TracekitError
from tracekit.events import Ints
from tracekit.export.excerpt import Excerpt
from tracekit.export.slices import batches
from tracekit.export.table import Coded, table_of
from tracekit.files import atomic_write

try:
    import pyarrow as pa
    from pyarrow.parquet import ParquetWriter
except ImportError:
    raise TracekitError("Parquet needs pyarrow: pip install pyarrow") from None

_ROW_GROUP = 1 << 17


@contextlib.contextmanager
def write_parquet(path: Path, clocks: str | None) -> Iterator[Callable[[Excerpt], None]]:
    """Gives the function that adds a rank."""
    with atomic_write(path) as file, contextlib.ExitStack() as closing:
        writer = None

        def add(excerpt: Excerpt) -> None:
            nonlocal writer
            columns = table_of(excerpt)
            values = {
                name: pa.array(each.values, pa.int64() if each.type is int else pa.string())
                for name, each in columns.items()
                if isinstance(each, Coded)
            }
            for batch in batches(max(len(columns["rank"]), 1), _ROW_GROUP):
                arrays = {
                    name: _array(each, values.get(name), batch) for name, each in columns.items()
                }
                table = pa.table(arrays, metadata={"clocks": clocks} if clocks else None)
                writer = writer or closing.enter_context(
                    ParquetWriter(file, table.schema, compression="zstd")
                )
                writer.write_table(table)

        yield add


def _array(column: Ints | Coded, values: Any, batch: slice) -> Any:
    if not isinstance(column, Coded):
        return pa.array(column[batch])
    index = column.codes[batch]
    return values.take(pa.array(index, mask=index < 0))
