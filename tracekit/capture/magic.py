"""`%%tracekit`, which profiles a notebook's cell."""

from typing import Any, get_args

from IPython.core import error
from IPython.core.interactiveshell import InteractiveShell
from IPython.core.magic import Magics, cell_magic, magics_class
from IPython.core.magic_arguments import argument, magic_arguments, parse_argstring
from IPython.display import display

from tracekit.api.summary import Summary
from tracekit.capture.api import profile, record
from tracekit.capture.schedule import Schedule
from tracekit.errors import TracekitError, UsageError
from tracekit.render.selection import By, Selection

_SCHEDULE = ("wait", "warmup", "active")


@magics_class
class _Magics(Magics):
    @magic_arguments()
    @argument("--wait", type=int, metavar="N", help="Runs of the cell with no profiler.")
    @argument("--warmup", type=int, metavar="N", help="Runs with the profiler prepared.")
    @argument("--active", type=int, metavar="N", help="Runs to record, each as a step.")
    @argument("--shapes", action="store_true", help="Record operators' input shapes.")
    @argument("--memory", action="store_true", help="Record allocations.")
    @argument("--stack", action="store_true", help="Record Python calls.")
    @argument("--by", choices=get_args(By), default="module", help="What a row is.")
    @argument("--top", type=int, metavar="N", help="Show N rows; 0 shows all.")
    @argument("-o", "--output", metavar="RUN", help="The run's folder.")
    @argument("--force", action="store_true", help="Overwrite the run if it exists.")
    @cell_magic
    def tracekit(self, line: str, cell: str) -> Summary:
        """Run the cell once, and show where its time went.

        With --wait, --warmup or --active, the cell is one step, and runs once for each.
        """
        try:
            return _profile_cell(self.shell, vars(parse_argstring(self.tracekit, line)), cell)
        except TracekitError as failure:
            raise error.UsageError(str(failure)) from None  # IPython shows it without a traceback


def load_ipython_extension(shell: InteractiveShell) -> None:
    shell.register_magics(_Magics)


def _profile_cell(shell: Any, options: dict[str, Any], cell: str) -> Summary:
    by, top = options.pop("by"), options.pop("top")
    Selection(by, top=top)  # refuses a bad choice before the cell has run
    steps = {name: count for name in _SCHEDULE if (count := options.pop(name)) is not None}
    if options["output"]:
        options["output"] = options["output"].strip("'\"")  # IPython's parser keeps the quotes
    if not cell.strip():
        raise UsageError("Put the code to profile on the lines below %%tracekit.")
    source = shell.transform_cell(cell)
    code = shell.compile(source, shell.compile.cache(source, shell.execution_count), "exec")

    def run_cell() -> None:
        exec(code, shell.user_global_ns, shell.user_ns)

    if steps:
        run = profile(run_cell, schedule=Schedule(**steps), **options)
    else:
        with record(whole=True, **options) as recording:
            run_cell()
        run = recording.run
    display({"text/plain": f"Saved {run.path}"}, raw=True)
    return run.summary(by=by, top=top)
