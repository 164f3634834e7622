"""What the comparisons with peers share: how to time a call, and how to use lockstep_benchmark."""

import json
import math
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import Any
from urllib.parse import quote

BATCHES = 5
DEFAULT_PROGRAM = Path(__file__).resolve().parents[1] / "build/bin/lockstep_benchmark"


def batch_microseconds(
    run: Callable[[], object], seconds: float, clock: Callable[[], float], batches: int = BATCHES
) -> list[float]:
    """The mean time of a call in each batch."""

    def time_batch(count: int) -> float:
        start = clock()
        for _ in range(count):
            run()
        return (clock() - start) / count

    count = max(1, math.ceil(seconds / time_batch(2)))
    return [1e6 * time_batch(count) for _ in range(batches)]


def npy_path(folder: Path, name: str) -> Path:
    return folder / f"{quote(name, safe=' :')}.npy"


def benchmark_batches(
    command: list[str], seconds: float, batches: int = BATCHES
) -> list[dict[str, Any]]:
    """Google Benchmark's record of each batch. Raises RuntimeError if nothing could be timed."""
    options = [
        f"--benchmark_min_time={seconds}",
        f"--benchmark_repetitions={batches}",
        "--benchmark_format=json",
    ]
    process = subprocess.run([*command, *options], stdout=subprocess.PIPE, check=False)
    try:
        runs = json.loads(process.stdout)["benchmarks"]
    except json.JSONDecodeError:
        runs = []
    for run in runs:
        if run.get("error_occurred"):
            raise RuntimeError(run["error_message"])
    if process.returncode != 0 or not runs:
        raise RuntimeError(f"lockstep_benchmark ended with status {process.returncode}")
    return [run for run in runs if run["run_type"] == "iteration"]


def table_row(*cells: str) -> str:
    return f"| {' | '.join(' '.join(cell.replace('|', '/').split()) for cell in cells)} |"
