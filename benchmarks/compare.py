"""Times a Lockstep backend beside ONNX Runtime, on one thread, and prints a Markdown table.

Both sides are judged by the oracle. Times are the best of several batches, in CPU time.
"""

import argparse
import json
import math
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

import numpy as np
import onnxruntime

BATCHES = 5
DEFAULT_PROGRAM = Path(__file__).resolve().parents[1] / "build/bin/lockstep_benchmark"


@dataclass
class Row:
    name: str
    ours: float | None = None  # microseconds
    peer: float | None = None
    note: str = ""

    @property
    def speedup(self) -> float | None:
        return self.peer / self.ours if self.ours and self.peer else None


def best_microseconds(run: Callable[[], object], seconds: float) -> float:
    def time_batch(count: int) -> float:
        start = time.process_time()
        for _ in range(count):
            run()
        return (time.process_time() - start) / count

    count = math.ceil(seconds / time_batch(2))
    return 1e6 * min(time_batch(count) for _ in range(BATCHES))


def npy_path(folder: Path, name: str) -> Path:
    return folder / f"{quote(name, safe=' :')}.npy"


def time_onnxruntime(folder: Path, seconds: float) -> float:
    """Runs the exported model, and leaves its outputs in the folder."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.log_severity_level = 4
    session = onnxruntime.InferenceSession(folder / "model.onnx", options, ["CPUExecutionProvider"])
    inputs = {one.name: np.load(npy_path(folder, one.name)) for one in session.get_inputs()}
    for output, array in zip(session.get_outputs(), session.run(None, inputs), strict=True):
        np.save(npy_path(folder, output.name), array)

    # With bound values, no array is converted or copied for Python.
    binding = session.io_binding()
    for name, array in inputs.items():
        binding.bind_cpu_input(name, array)
    for output in session.get_outputs():
        binding.bind_output(output.name)
    return best_microseconds(lambda: session.run_with_iobinding(binding), seconds)


def measure(command: list[str], name: str, seconds: float) -> Row:
    row = Row(name)
    command = [*command, "--only", name]
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run([*command, "--export", folder], check=True)
        try:
            row.peer = time_onnxruntime(Path(folder), seconds)
            command += ["--peer", folder]
        except Exception as error:  # its errors share no narrower base class
            row.note = f"ONNX Runtime refuses it: {error}"
        command += [
            f"--benchmark_min_time={seconds}",
            f"--benchmark_repetitions={BATCHES}",
            "--benchmark_format=json",
        ]
        report = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=False).stdout)
    runs = [run for run in report["benchmarks"] if run["run_type"] == "iteration"]
    if runs[0].get("error_occurred"):
        row.note = runs[0]["error_message"]
        return row
    row.ours = min(run["cpu_time"] for run in runs)
    if runs[0].get("label"):
        row.note = f"ONNX Runtime does not pass: {runs[0]['label']}"
    return row


def format_row(row: Row) -> str:
    times = ["" if value is None else f"{value:,.1f}" for value in (row.ours, row.peer)]
    speedup = "" if row.speedup is None else f"{row.speedup:.2f}"
    note = " ".join(row.note.replace("|", "/").split())[:160]
    return f"| {' | '.join([row.name, *times, speedup, note])} |"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="+", help="cases, or a .txt file of one-node programs")
    parser.add_argument("--backend", default="cpu")
    parser.add_argument("--filter", default=".", help="a regular expression for workload names")
    parser.add_argument("--seconds", type=float, default=0.1, help="the length of one batch")
    parser.add_argument("--program", type=Path, default=DEFAULT_PROGRAM)
    options = parser.parse_args()
    if not options.program.exists():
        parser.error(f"{options.program} is missing: build it with the `bench` preset")

    command = [str(options.program), *options.cases, "--backend", options.backend]
    listing = [*command, "--benchmark_list_tests", f"--benchmark_filter={options.filter}"]
    listed = subprocess.run(listing, stdout=subprocess.PIPE, text=True, check=False)
    if listed.returncode != 0:
        return 2
    print(f"| Workload | `{options.backend}`, µs | ONNX Runtime, µs | Speed-up | Note |")
    print("|---|--:|--:|--:|---|")
    rows = []
    for line in listed.stdout.splitlines():
        rows.append(measure(command, line.removesuffix("/process_time"), options.seconds))
        print(format_row(rows[-1]), flush=True)
    if speedups := [row.speedup for row in rows if row.speedup]:
        mean = statistics.geometric_mean(speedups)
        print(f"\nGeometric mean of {len(speedups)}: {mean:.2f}. Lowest: {min(speedups):.2f}.")
    return 0 if all(row.ours for row in rows) else 1


if __name__ == "__main__":
    sys.exit(main())
