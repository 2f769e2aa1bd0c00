"""Lists the public surface, a line for each name, argument, flag and JSON field.

To promise what a release adds: python -m tests.promises.surface > tests/promises/surface_X_Y.txt
"""

import inspect
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import typer

import tracekit
from tests.support.traces import Trace
from tracekit_cli.app import COMMANDS, build_app

HERE = Path(__file__).parent
CONSTRUCTED = ("Schedule", "Example")


def python_names():
    def arguments(name, function):
        return [f"{name}({each})" for each in inspect.signature(function).parameters]

    for name in tracekit.__all__:
        value = getattr(tracekit, name)
        yield name
        if inspect.isfunction(value) or name in CONSTRUCTED:
            yield from arguments(name, value)
        elif inspect.isclass(value) and not issubclass(value, Exception):
            for member, method in inspect.getmembers(value):
                if not member.startswith("_"):
                    yield f"{name}.{member}"
                    if inspect.isfunction(method):
                        yield from arguments(f"{name}.{member}", method)[1:]


def flags():
    for name, command in typer.main.get_command(build_app(COMMANDS)).commands.items():
        yield f"tracekit {name}"
        for parameter in command.params:
            for flag in (each for each in parameter.opts if each.startswith("-")):
                yield f"tracekit {name} {flag}"
                for choice in getattr(parameter.type, "choices", ()):
                    yield f"tracekit {name} {flag} {choice}"


def fields(value, path):
    if isinstance(value, dict):
        for key, inner in value.items():
            yield f"{path}.{key}"
            yield from fields(inner, f"{path}.{key}")
    elif isinstance(value, list):
        for inner in value:
            yield from fields(inner, f"{path}[]")


def gpu_job(folder):
    """Two ranks on GPUs, one of them late, for the fields that a CPU recording leaves empty."""
    for rank in range(2):
        trace = Trace(distributedInfo={"rank": rank, "world_size": 3})
        for number in range(3):
            with trace.step(number):
                with trace.module("Linear_0"):
                    trace.kernel("gemm", 1000 + 8000 * rank)
                trace.kernel("ncclDevKernel_AllReduce", 9000 - 8000 * rank)
                trace.synchronize()
        trace.write(folder / f"rank-{rank}.json")
    return tracekit.load(list(folder.glob("rank-*.json"))).summary().to_dict()


def surface(folder):
    for program in sorted(HERE.glob("program_*.py")):
        subprocess.run([sys.executable, program], cwd=folder, check=True)
        for kind, result in json.loads((folder / "results.json").read_text()).items():
            # Whether these have rows depends on the clock.
            steady = result | dict.fromkeys(result.keys() & {"findings", "warnings", "shifts"})
            yield from fields(steady, f"{kind}:")
    yield from fields(gpu_job(folder), "summary:")
    yield from (f"tracekit.{name}" for name in python_names())
    yield from flags()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        print("\n".join(sorted(set(surface(Path(scratch))))))
