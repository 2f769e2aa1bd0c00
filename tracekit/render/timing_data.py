"""`bench` and `throughput` as JSON and CSV."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from tracekit.analysis.results import SCHEMA_VERSION
from tracekit.analysis.timings import BenchTimings, Failure, ThroughputTimings
from tracekit.render.data import to_csv, to_json

Result = BenchTimings | ThroughputTimings | Failure

_CASE = ("model", "device", "dtype", "backend", "batch_size")


def as_dict(result: Result) -> dict[str, Any]:
    if isinstance(result, Failure):
        return asdict(result)
    return {
        "schema_version": SCHEMA_VERSION,
        "warnings": [asdict(warning) for warning in result.warnings],
        **asdict(result.setup),
        **(_bench(result) if isinstance(result, BenchTimings) else _throughput(result)),
    }


def as_json(results: Sequence[Result]) -> str:
    dicts = list(map(as_dict, results))
    if len(dicts) == 1:
        return to_json(dicts[0])
    return to_json({"schema_version": SCHEMA_VERSION, "results": dicts})


def as_csv(results: Sequence[Result]) -> str:
    """A row for each layer if there are any; else for each iteration of one bench, or each case."""
    rows: list[dict[str, Any]] = []
    for result in results:
        data = as_dict(result)
        if data.get("layers"):
            rows += [layer | {key: data[key] for key in _CASE} for layer in data["layers"]]
        elif isinstance(result, BenchTimings) and len(results) == 1:
            rows += [{"iteration": n} | each for n, each in enumerate(data["iterations"], 1)]
        else:
            rows.append(_flat(data))
    header = list(dict.fromkeys(key for row in sorted(rows, key=len)[::-1] for key in row))
    return to_csv(header, ([row.get(key) for key in header] for row in rows))


def _bench(result: BenchTimings) -> dict[str, Any]:
    backward = result.backward_ns
    return {
        "inference": result.inference,
        "forward_ns": asdict(result.forward_ns),
        "backward_ns": asdict(backward) if backward else None,
        "step_ns": asdict(result.step_ns),
        "samples_per_second": result.samples_per_second,
        "peak_bytes": result.peak_bytes,
        "iterations": [asdict(each) for each in result.iterations],
        "layers": [asdict(layer) for layer in result.layers],
        "layers_sum": result.layers_sum if result.layers else None,
    }


def _throughput(result: ThroughputTimings) -> dict[str, Any]:
    return {
        "threads": result.threads,
        "iterations": result.iterations,
        "total_ns": result.total_ns,
        "per_second": result.per_second,
        "samples_per_second": result.samples_per_second,
        "latency_ns": asdict(result.latency_ns),
    }


def _flat(data: dict[str, Any]) -> dict[str, Any]:
    """The single values, with `latency_ns.p50` as `latency_p50_ns`."""
    row: dict[str, Any] = {}
    for key, value in data.items():
        if key.endswith("_ns") and key != "total_ns":
            row |= {f"{key[:-3]}_{name}_ns": time for name, time in (value or {}).items()}
        elif key not in ("schema_version", "layers_sum") and not isinstance(value, list):
            row[key] = value
    return row
