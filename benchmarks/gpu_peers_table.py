"""The record of one workload's times, and the Markdown page that answers each GPU target."""

import math
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from timing import table_row

DEFAULT = "defaults"
RESIDENT = "resident_loops=true"
CUBLAS = "cublas=true"
COPY = "copy"
TORCH_WAYS = ("eager", "graph", "compile", "compile + graph")
JAX_WAYS = ("JAX", "JAX + graph")
PEERS = TORCH_WAYS + JAX_WAYS


@dataclass
class Row:
    name: str
    finished: bool = False
    rehearsal: bool = False
    peers: str = ""
    # By side: a peer, Lockstep's flag, or COPY. Times are each batch's microseconds a run.
    times: dict[str, list[float]] = field(default_factory=dict)
    host_times: dict[str, list[float]] = field(default_factory=dict)
    bytes_moved: dict[str, float] = field(default_factory=dict)
    routes: dict[str, str] = field(default_factory=dict)
    problems: dict[str, str] = field(default_factory=dict)

    @property
    def is_whole(self) -> bool:
        return self.finished and not self.problems

    def time(self, side: str) -> float:
        return statistics.median(self.times[side])

    def speedup(self, side: str) -> float:
        return min(self.time(peer) for peer in PEERS if peer in self.times) / self.time(side)

    def rate(self, side: str) -> float:
        return self.bytes_moved[side] / self.time(side)


@dataclass(frozen=True)
class Figure:
    title: str
    target: str
    rows: Sequence[Row]
    value: Callable[[Sequence[Row]], float]
    is_met: Callable[[float], bool]

    # The sides that must have a time. With `needs_peers`, the best peer must too.
    sides: tuple[str, ...]
    needs_peers: bool = False

    def has_times(self, row: Row) -> bool:
        has_peer = any(peer in row.times for peer in PEERS)
        return set(self.sides) <= row.times.keys() and (has_peer or not self.needs_peers)

    def cells(self, rehearsal: bool) -> list[str]:
        usable = [row for row in self.rows if self.has_times(row)]
        value = self.value(usable) if usable else math.nan
        shown = f"{value:.3f}" if usable and not rehearsal else ""
        # A missing workload or peer could be the one that decides.
        whole = sum(not (self.needs_peers and row.problems.keys() & PEERS) for row in usable)
        if whole < len(self.rows):
            lack = f"not answered: {whole} of {len(self.rows)} workloads are complete"
            return [shown and f"({shown} so far)", lack]
        if rehearsal:
            return ["", "rehearsed, not measured"]
        return [shown, "met" if self.is_met(value) else "missed"]


def figures(groups: dict[str, list[Row]]) -> list[Figure]:
    products = [row for row in groups["ceilings"] if "matmul" in row.name]
    streams = [row for row in groups["ceilings"] if row not in products]

    def loops(side: str) -> Figure:
        return Figure(
            f"Loops, {side}: speed-up over the best peer, geometric mean",
            "2 or more",
            groups["loops"],
            lambda rows: statistics.geometric_mean(row.speedup(side) for row in rows),
            lambda value: value >= 2,
            (side,),
            needs_peers=True,
        )

    def product(side: str) -> Figure:
        return Figure(
            f"Large MatMul, {side}: time over cuBLAS's",
            "1.1 or less",
            products,
            lambda rows: max(1 / row.speedup(side) for row in rows),
            lambda value: value <= 1.1,
            (side,),
            needs_peers=True,
        )

    bandwidth = Figure(
        "Large memory-bound kernels: the lowest share of the copy rate",
        "0.85 or more",
        streams,
        lambda rows: min(row.rate(DEFAULT) / row.rate(COPY) for row in rows),
        lambda value: value >= 0.85,
        (DEFAULT, COPY),
    )
    replay = Figure(
        "Replay: the most host time of any loop or kernel, µs",
        "under 10",
        groups["loops"] + groups["kernels"],
        lambda rows: max(statistics.median(row.host_times[DEFAULT]) for row in rows),
        lambda value: value < 10,
        (DEFAULT,),
    )
    return [loops(DEFAULT), loops(RESIDENT), bandwidth, product(DEFAULT), product(CUBLAS), replay]


def table(header: list[str], rows: list[list[str]]) -> str:
    return "\n".join(table_row(*cells) for cells in [header, ["---"] * len(header), *rows])


def times_table(rows: list[Row], rehearsal: bool) -> str:
    sides = [
        side
        for side in (DEFAULT, RESIDENT, CUBLAS, *PEERS)
        if any(side in row.times or side in row.problems for row in rows)
    ]

    def shown(text: str) -> str:
        return "ran" if rehearsal else text

    def timed(batches: list[float] | None) -> str:
        if not batches:
            return ""
        middle = statistics.median(batches)
        return shown(f"{middle:,.1f} ±{(max(batches) - min(batches)) / middle / 2:.0%}")

    def cells(row: Row) -> list[str]:
        times = ["FAILED" if side in row.problems else timed(row.times.get(side)) for side in sides]
        rates = [
            shown(f"{row.rate(side) / 1e3:,.0f}") if {side, COPY} <= row.times.keys() else ""
            for side in (DEFAULT, COPY)
        ]
        return [row.name, *times, timed(row.host_times.get(DEFAULT)), *rates]

    return table(["Workload", *sides, "host", "GB/s", "copy, GB/s"], [cells(row) for row in rows])


def page(groups: dict[str, list[Row]]) -> str:
    rows = [row for group in groups.values() for row in group]
    rehearsal = any(row.rehearsal for row in rows)
    unfinished = [row.name for row in rows if not row.finished]
    notes = [f"- Not run, or not to the end: {', '.join(unfinished)}"] if unfinished else []
    for row in rows:
        for side, problem in row.problems.items():
            notes.append(
                f"- {row.name}, {side}: `{' '.join(problem.replace('`', '').split())[:300]}`"
            )
        for side, route in (RESIDENT, "resident-loop"), (CUBLAS, "cublas"):
            if side in row.routes and route not in row.routes[side].split():
                notes.append(f"- {row.name}, {side}: the route `{route}` was not taken")
    parts = [
        "# REHEARSAL, NOT HARDWARE: no time is shown" if rehearsal else "# GPU benchmarks",
        *sorted({row.peers for row in rows if row.peers}),
        table(
            ["Figure", "Target", "Measured", "Outcome"],
            [[one.title, one.target, *one.cells(rehearsal)] for one in figures(groups)],
        ),
        "Times are microseconds a run: the median batch, and half the range of the batches.",
        times_table([row for row in rows if row.finished], rehearsal),
        "\n".join(notes),
    ]
    return "\n\n".join(filter(None, parts)) + "\n"
