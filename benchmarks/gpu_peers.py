"""Times the `cuda` backend beside PyTorch and JAX on GPU 0, and writes OUT/benchmarks.md.

Every side's outputs pass the oracle before it is timed. A second run with the same OUT measures
only what is missing or failed. The status is 1 if a side failed, and 0 for a missed target.
"""

import argparse
import dataclasses
import json
import os
import re
import subprocess
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from gpu_peers_interface import Framework, Prepared
from gpu_peers_table import COPY, CUBLAS, DEFAULT, JAX_WAYS, PEERS, RESIDENT, TORCH_WAYS, Row, page
from timing import BATCHES, DEFAULT_PROGRAM, batch_microseconds, benchmark_batches, npy_path

HERE = Path(__file__).resolve().parent
GROUPS = ("loops", "kernels", "ceilings")
COPY_BYTES = 1 << 31
REHEARSAL_SIZE = 12
# The kernels' own large sizes fit in a GPU's cache, so each of these but MatMul moves 512 MiB or
# more. The oracle would need minutes for so many floats, so these are (size, repeats).
# A repeated size is no power of two, which would hide an index that wraps.
CEILINGS = {
    "elementwise_chain": (16_400, 4096),
    "layer_normalization": (65, 1024),
    "non_zero": (8192, 1),
    "reduction": (129, 1024),
    "softmax": (65, 1024),
    "transpose": (8192, 1),
    "matmul": (2048, 1),
}


@dataclasses.dataclass(frozen=True)
class Workload:
    path: Path
    size: int
    # Lockstep's sides, and the others.
    flags: tuple[str, ...]
    peers: tuple[str, ...]
    repeats: int = 1

    @property
    def name(self) -> str:
        return f"{self.path.stem}@{self.size * self.repeats}"

    def program(self) -> dict[str, Any]:
        program: dict[str, Any] = json.loads(self.path.read_text())
        if self.repeats > 1:
            types = program["inputs"].items()
            program["inputs"] = {name: text.replace("$N", "n") for name, text in types}
        return program | {"family": {"N": [self.size]}}


def find_workloads(group: str, rehearsal: bool) -> Iterator[Workload]:
    if group == "ceilings":
        for name, (size, repeats) in CEILINGS.items():
            if rehearsal:
                size, repeats = REHEARSAL_SIZE, min(repeats, 3)
            path = HERE / f"kernels/{name}.json"
            if name == "matmul":
                yield Workload(path, size, (DEFAULT, CUBLAS), ("eager", "graph"))
            else:
                yield Workload(path, size, (DEFAULT,), (), repeats)
        return
    flags = (DEFAULT, RESIDENT) if group == "loops" else (DEFAULT,)
    for path in sorted((HERE / group).glob("*.json")):
        sizes = json.loads(path.read_text())["family"]["N"]
        for size in sizes[:1] if rehearsal else sizes:
            yield Workload(path, size, flags, PEERS)


@contextmanager
def recording_problems(row: Row, side: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # the frameworks' errors share no narrower base class
        traceback.print_exc()
        row.problems[side] = f"{type(error).__name__}: {error}"


class Bench:
    def __init__(self, program: Path, seconds: float, rehearsal: bool) -> None:
        # Otherwise JAX takes most of the GPU's memory from the other sides.
        os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
        from gpu_peers_jax import Jax
        from gpu_peers_torch import PyTorch

        self.program, self.lockstep = str(program), str(program.with_name("lockstep"))
        self.rehearsal = rehearsal
        self.seconds, self.batches = (0.0, 1) if rehearsal else (seconds, BATCHES)
        self.torch, jax = PyTorch(not rehearsal), Jax(not rehearsal)
        self.frameworks: dict[str, Framework] = dict.fromkeys(TORCH_WAYS, self.torch)
        self.frameworks |= dict.fromkeys(JAX_WAYS, jax)
        self.description = f"{self.torch.description}; {jax.description}."

    def measure(self, workload: Workload, scratch: Path) -> Row:
        row = Row(workload.name, True, self.rehearsal, self.description)
        program = workload.program()
        case = scratch / workload.path.name
        case.write_text(json.dumps(program))
        for side in workload.flags:
            with recording_problems(row, side):
                self.time_lockstep(case, workload.repeats, side, row)
        if not workload.peers:
            with recording_problems(row, COPY):
                size = REHEARSAL_SIZE if self.rehearsal else COPY_BYTES
                row.times[COPY], row.bytes_moved[COPY] = (
                    self.time(self.torch.copier(size)),
                    2 * size,
                )
            return row
        ready = self.prepare_peers(workload, case, program["outputs"], row)
        for way, prepared in self.passing(ready, case, row).items():
            with recording_problems(row, way):
                row.times[way] = self.time(prepared.run)
        return row

    def time(self, run: Callable[[], object]) -> list[float]:
        run()
        return batch_microseconds(run, self.seconds, time.perf_counter, self.batches)

    def time_lockstep(self, case: Path, repeats: int, side: str, row: Row) -> None:
        # On hardware nothing stands between the executor and the driver.
        virtual = [self.lockstep, "exec", "--device", "virtual:sm_90", "--no-checks", "--"]
        command = [
            *(virtual if self.rehearsal else []),
            self.program,
            str(case),
            f"--repeat={repeats}",
        ]
        command += ["--backend", "cuda", "--on-device", "--flag", "require_full_compilation=true"]
        command += [] if side == DEFAULT else ["--flag", side]
        batches = benchmark_batches(command, self.seconds, self.batches)
        row.times[side] = [batch["real_time"] for batch in batches]
        row.host_times[side] = [batch["host_us"] for batch in batches]
        row.bytes_moved[side], row.routes[side] = batches[0]["bytes"], batches[0]["label"]

    def prepare_peers(
        self, workload: Workload, case: Path, outputs: list[str], row: Row
    ) -> dict[str, Prepared]:
        """Leaves each peer's outputs in a folder of its name, beside the case."""
        given = case.parent / "given"
        export = [self.program, str(case), "--only", workload.name, "--export", str(given)]
        subprocess.run(export, check=True)
        arrays = {path.stem: np.load(path) for path in given.glob("*.npy")}
        self.torch.forget_compiled()
        ready = {}
        for way in workload.peers:
            with recording_problems(row, way):
                prepared = self.frameworks[way].prepare(workload.path.stem, way, arrays)
                prepared.run()  # so that what is judged is a replay, as what is timed will be
                (case.parent / way).mkdir()
                for name, array in zip(outputs, prepared.fetch(), strict=True):
                    np.save(npy_path(case.parent / way, name), array)
                ready[way] = prepared
        return ready

    def passing(self, ready: dict[str, Prepared], case: Path, row: Row) -> dict[str, Prepared]:
        def judge(way: str) -> None:
            with recording_problems(row, way):
                command = [self.lockstep, "compare", str(case), str(case.parent / way)]
                judged = subprocess.run(command, capture_output=True, text=True, check=False)
                if judged.returncode != 0:
                    raise RuntimeError(f"no pass from the oracle: {judged.stdout}{judged.stderr}")

        with ThreadPoolExecutor(os.cpu_count()) as pool:
            pool.map(judge, ready)
        return {way: prepared for way, prepared in ready.items() if way not in row.problems}


class Results:
    """The rows so far. Both files are rewritten for each, so that a stopped run loses one."""

    def __init__(self, folder: Path, groups: dict[str, list[Workload]]) -> None:
        self.record, self.page = folder / "benchmarks.json", folder / "benchmarks.md"
        self.groups = groups
        saved = json.loads(self.record.read_text()) if self.record.exists() else []
        self.rows = {fields["name"]: Row(**fields) for fields in saved}

    def row(self, workload: Workload) -> Row:
        return self.rows.get(workload.name, Row(workload.name))

    def save(self, row: Row) -> None:
        self.rows[row.name] = row
        partial = self.record.with_suffix(".partial")
        partial.write_text(json.dumps(list(map(dataclasses.asdict, self.rows.values())), indent=1))
        partial.replace(self.record)
        rows = {group: list(map(self.row, members)) for group, members in self.groups.items()}
        self.page.write_text(page(rows), encoding="utf-8")


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--group", action="append", choices=GROUPS, help="by default all three")
    parser.add_argument("--filter", default=".", help="a regular expression for workload names")
    parser.add_argument("--seconds", type=float, default=0.1, help="the length of one batch")
    parser.add_argument("--program", type=Path, default=DEFAULT_PROGRAM)
    parser.add_argument(
        "--rehearse", action="store_true", help="a virtual GPU, and the peers on the CPU"
    )
    options = parser.parse_args()
    if not options.program.exists():
        parser.error(f"{options.program} is missing: build it with the `bench` preset")
    return options


def main() -> int:
    options = parse_options()
    groups = {group: list(find_workloads(group, options.rehearse)) for group in GROUPS}
    chosen = [one for group in options.group or GROUPS for one in groups[group]]
    try:
        chosen = [one for one in chosen if re.search(options.filter, one.name)]
        if not chosen:
            raise RuntimeError("--filter leaves no workload")
        options.out.mkdir(parents=True, exist_ok=True)
        results = Results(options.out, groups)
        if any(row.rehearsal != options.rehearse for row in results.rows.values()):
            raise RuntimeError(f"{options.out}: a rehearsal and a real run cannot share a folder")
        bench = Bench(options.program, options.seconds, options.rehearse)
    except (ImportError, OSError, RuntimeError, re.error) as error:
        print(f"gpu_peers.py: {error}", file=sys.stderr)
        return 2
    # Those never tried go first, so that one which kills the process cannot block the rest.
    for workload in sorted(chosen, key=lambda one: one.name in results.rows):
        if results.row(workload).is_whole:
            continue
        print(workload.name, flush=True)
        results.save(Row(workload.name, rehearsal=options.rehearse))
        with tempfile.TemporaryDirectory() as scratch:
            results.save(bench.measure(workload, Path(scratch)))
    print(results.page.read_text(encoding="utf-8"))
    return 0 if all(results.row(one).is_whole for one in chosen) else 1


if __name__ == "__main__":
    sys.exit(main())
