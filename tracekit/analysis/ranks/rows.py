"""The figures that take more than one rank, or concern collectives. The structs are their JSON."""

from typing import Literal

from msgspec import Struct


class Clock(Struct):
    offset_ns: int  # added to a rank's times, it gives the lowest rank's clock
    method: Literal["reference", "same_host", "collectives", "base_time"]
    uncertainty_ns: int | None


class RankStep(Struct):
    number: int
    elapsed_ns: int
    exposed_comm_ns: int
    wait_ns: int | None
    late_ns: int | None


class RankRow(Struct):
    """Summed over the rank's steps or, if it marks none, over its span."""

    rank: int
    elapsed_ns: int
    compute_ns: int
    comm_ns: int
    exposed_comm_ns: int
    idle_ns: int | None
    wait_ns: int | None  # for the last rank to arrive; None if no collective was matched
    late_ns: int | None  # behind the median rank's arrival
    clock: Clock
    steps: list[RankStep]

    @property
    def step_count(self) -> int:
        return len(self.steps) or 1


class ModuleSpread(Struct):
    """A module's time a step, with its children and without collectives."""

    path: str
    median_ns: int
    worst_ns: int
    worst_rank: int


class AcrossRanks(Struct):
    ranks: list[RankRow]
    modules: list[ModuleSpread]


class CollectiveRow(Struct):
    """Summed over all ranks."""

    kind: str
    bytes: int | None
    group_size: int | None
    calls: int
    time_ns: int
    matched_calls: int
    wait_ns: int | None  # with `transfer_ns`, the time of the matched calls
    transfer_ns: int | None
    bytes_per_second: int | None  # with no matched call, a lower bound: the time includes waiting
    bus_bytes_per_second: int | None
