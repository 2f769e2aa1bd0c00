"""Finds the public traces, and grows one to any size with known totals."""

import gzip
import json
import os
from decimal import Decimal
from pathlib import Path
from typing import Any

_IDS = ("External id", "correlation", "Sequence number", "Python id", "Python parent id", "Ev Idx")
_ID_STRIDE = 10**7
_STEP, _STEP_STRIDE = "ProfilerStep#", 100
_SLOT = "@slot@"


def public_trace(name: str) -> Path:
    path = Path(os.environ.get("TRACEKIT_TEST_DATA", ""), "traces", f"{name}.json.gz")
    if not path.is_file():
        raise SystemExit(f"Set TRACEKIT_TEST_DATA to a folder that holds traces/{path.name}.")
    return path


def grow(source: Path, copies: int, target: Path, *, rank: int | None = None) -> int:
    """Write `source` over and over in Kineto's layout, with times and ids shifted.

    Device totals are exactly `copies` times the source's. Returns the number of events.
    """
    with gzip.open(source) as file:
        header = json.load(file, parse_float=Decimal)
    events = header.pop("traceEvents")
    if rank is not None:
        header.setdefault("distributedInfo", {})["rank"] = rank
    spans = [event for event in events if event["ph"] == "X"]
    period = int(max(e["ts"] + e["dur"] for e in spans) - min(e["ts"] for e in spans)) + 1000
    repeated = [event for event in events if event["ph"] != "M"]
    with target.open("w") as out:
        out.write(json.dumps(header, default=float)[:-1] + ',\n  "traceEvents": [\n')
        for batch, numbers in ((events, range(1)), (repeated, range(1, copies))):
            template, slots = _template(batch, period)
            for copy in numbers:
                values = tuple(first + copy * stride for first, stride in slots)
                out.write(",\n" * bool(copy) + template % values)
        out.write("\n  ]\n}\n")
    return len(events) + len(repeated) * (copies - 1)


def _template(events: list[dict[str, Any]], period: int) -> tuple[str, list[tuple[int, int]]]:
    """The events' text with `%d` for each number that shifts, and its first value and stride."""
    slots: list[tuple[int, int]] = []

    def slot(first: int, stride: int) -> str:
        slots.append((first, stride))
        return _SLOT

    def text(event: dict[str, Any]) -> str:
        fields = {}
        for key, value in event.items():
            if key == "id":
                fields[key] = slot(value, _ID_STRIDE)
            elif key == "name" and value.startswith(_STEP):
                fields[key] = _STEP + slot(int(value.removeprefix(_STEP)), _STEP_STRIDE)
            elif key not in ("ts", "dur", "args"):
                fields[key] = value
        whole, point, fraction = str(event["ts"]).partition(".")
        rest = f'"ts": {slot(int(whole), period)}{point}{fraction}'
        if "dur" in event:
            rest += f', "dur": {event["dur"]}'
        if args := event.get("args"):
            args = {k: slot(v, _ID_STRIDE) if k in _IDS and v else v for k, v in args.items()}
            rest += f',\n    "args": {{\n      {json.dumps(args, default=float)[1:-1]}\n    }}'
        return f"  {{\n    {json.dumps(fields)[1:-1]},\n    {rest}\n  }}"

    joined = ",\n".join(map(text, events)).replace("%", "%%")
    return joined.replace(f'"{_SLOT}"', "%d").replace(_SLOT, "%d"), slots
