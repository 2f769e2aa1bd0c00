"""How long the device worked, communicated and stood idle."""

from tracekit.analysis.arrays import Intervals, sum_by
from tracekit.analysis.ledger import Ledger
from tracekit.analysis.results import DeviceTotals
from tracekit.events import Ints, Kind, Mask


def idle_times(ledger: Ledger) -> Ints | None:
    """For each of `ledger.elapsed`; None when the device's work is not all known."""
    if not len(ledger.work.row) or ledger.events.of_kind(Kind.UNSUPPORTED).any():
        return None
    start, end = ledger.elapsed.start, ledger.elapsed.end
    return end - start - ledger.busy.overlap(start, end)


def device_totals(ledger: Ledger, kept: Mask) -> DeviceTotals:
    events, rows = ledger.events, ledger.work.row

    def union(which: Mask) -> Intervals:
        return Intervals.union(events.start[rows[which]], events.end(rows[which]))

    by_kind = sum_by(events.kind[rows[kept]], ledger.work_ns[kept], len(Kind))
    is_kernel, is_collective = events.kind[rows] == Kind.KERNEL, ledger.work.is_collective
    communication = union(kept & is_collective)
    hidden = union(is_kernel & ~is_collective).overlap(communication.start, communication.end)
    return DeviceTotals(
        kernel_count=int((kept & is_kernel).sum()),
        kernel_ns=int(by_kind[Kind.KERNEL]),
        memcpy_ns=int(by_kind[Kind.MEMCPY]),
        memset_ns=int(by_kind[Kind.MEMSET]),
        total_ns=int(by_kind.sum()),
        busy_ns=union(kept).length(),
        comm_ns=int(ledger.work_ns[kept & is_collective].sum()),
        exposed_comm_ns=communication.length() - int(hidden.sum()),
    )
