"""One rank's row in the comparison of them all."""

from tracekit.analysis.arrays import Intervals
from tracekit.analysis.ranks.extract import Extract
from tracekit.analysis.ranks.rows import Clock, RankRow, RankStep
from tracekit.analysis.ranks.waits import Waits
from tracekit.events import NONE, Ints


def rank_row(rank: int, extract: Extract, waits: Waits, clock: Clock) -> RankRow:
    steps, arrival = extract.steps, extract.outline.collectives.start
    begin, end = steps.elapsed.start, steps.elapsed.end

    def in_steps(start: Ints, until: Ints) -> list[int]:
        """Collectives that run at once count once, and the time before recording not at all."""
        times: list[int] = Intervals.union(start, until).overlap(begin, end).tolist()
        return times

    wait = in_steps(arrival, arrival + waits.wait_ns)
    late = in_steps(arrival - waits.late_ns, arrival)
    known = bool(waits.matched.any())
    figures = zip(
        steps.number.tolist(),
        (end - begin).tolist(),
        steps.exposed_comm_ns.tolist(),
        wait,
        late,
        strict=True,
    )
    return RankRow(
        rank=rank,
        elapsed_ns=steps.elapsed.length(),
        compute_ns=int(steps.compute_ns.sum()),
        comm_ns=int(steps.comm_ns.sum()),
        exposed_comm_ns=int(steps.exposed_comm_ns.sum()),
        idle_ns=None if steps.idle_ns is None else int(steps.idle_ns.sum()),
        wait_ns=sum(wait) if known else None,
        late_ns=sum(late) if known else None,
        clock=clock,
        steps=[
            RankStep(number, elapsed, exposed, waited if known else None, behind if known else None)
            for number, elapsed, exposed, waited, behind in figures
            if number != NONE
        ],
    )
