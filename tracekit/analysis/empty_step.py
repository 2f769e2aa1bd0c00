"""Lists the empty step that torch opens when a loop's last `step()` is followed by the stop."""

from msgspec import structs

from tracekit.analysis.ledger import Ledger
from tracekit.analysis.phases import Phase
from tracekit.analysis.results import RankSummary, StepRow, Time


def with_empty_step(summary: RankSummary, ledger: Ledger) -> RankSummary:
    """Only the whole trace's summary has it. In the figures a step it would lower every mean."""
    empty = ledger.attribution.empty_step
    if not len(empty):
        return summary
    start, end = int(empty.start[0]), int(empty.end[0])
    phases = {phase.name.lower(): Time(0, 0) for phase in Phase} | {"other": Time(end - start, 0)}
    elapsed_ns = max(end - int(ledger.elapsed.end[-1]), 0)
    step = StepRow(int(empty.number[0]), end - start, 0, elapsed_ns, None, phases)

    def longer(times: dict[str, Time], name: str) -> dict[str, Time]:
        return times | {name: Time(times[name].cpu_ns + step.wall_ns, times[name].device_ns)}

    return structs.replace(
        summary,
        steps=[*summary.steps, step],
        phases=longer(summary.phases, "other"),
        unattributed=longer(summary.unattributed, "outside_module"),
    )
