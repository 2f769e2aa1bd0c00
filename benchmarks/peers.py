"""Runs the tools that tracekit is compared with, each as a whole process."""

import subprocess
import sys
import venv
from pathlib import Path

from benchmarks.processes import Cost, measure

_HTA = "HolisticTraceAnalysis==0.5.0"
# Its declared dependencies include all of JupyterLab, which loading a trace does not use.
_HTA_NEEDS = ("pandas<3", "networkx", "plotly", "psutil", "pydot", "pyyaml")

_ORJSON = """
import gc, sys, orjson
gc.disable()
with open(sys.argv[1], "rb") as file:
    orjson.loads(file.read())
"""

_TENSORBOARD_PLUGIN = """
import sys, tempfile
from torch_tb_profiler.profiler.data import RunProfileData
from torch_tb_profiler.profiler.run_generator import RunGenerator
with tempfile.TemporaryDirectory() as cache:
    data = RunProfileData.parse("worker", 0, sys.argv[1], cache)
    RunGenerator("worker", 0, data).generate_run_profile()
"""

_HOLISTIC_TRACE_ANALYSIS = """
import sys
from hta.trace_analysis import TraceAnalysis
analysis = TraceAnalysis(trace_dir=sys.argv[1])
analysis.get_temporal_breakdown(visualize=False)
analysis.get_gpu_kernel_breakdown(visualize=False)
"""


def bare_orjson(trace: Path, repeats: int = 1) -> Cost:
    return measure(sys.executable, "-c", _ORJSON, trace, repeats=repeats)


def tensorboard_plugin(trace: Path) -> Cost:
    return measure(sys.executable, "-c", _TENSORBOARD_PLUGIN, trace)


def holistic_trace_analysis(folder: Path) -> Cost:
    """Loads every trace in `folder`, and computes two breakdowns."""
    return measure(_hta_python(), "-c", _HOLISTIC_TRACE_ANALYSIS, folder)


def _hta_python() -> Path:
    """HTA is installed on first use, apart, so that it cannot change the project's versions."""
    home = Path(sys.prefix, "peers", "hta")
    python, finished = home / "bin" / "python", home / "installed"
    if not finished.exists():
        venv.create(home, clear=True, with_pip=True)
        install = [str(python), "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
        subprocess.run([*install, *_HTA_NEEDS], check=True)
        subprocess.run([*install, "--no-deps", _HTA], check=True)
        finished.touch()
    return python
