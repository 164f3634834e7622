"""Times a Lockstep backend beside ONNX Runtime, on one thread, and prints a Markdown table.

Both sides are judged by the oracle. Times are the best of several batches, in CPU time.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnxruntime
from timing import DEFAULT_PROGRAM, batch_microseconds, benchmark_batches, npy_path, table_row


@dataclass
class Row:
    name: str
    ours: float | None = None  # microseconds
    peer: float | None = None
    note: str = ""

    @property
    def speedup(self) -> float | None:
        return self.peer / self.ours if self.ours and self.peer else None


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
    return min(
        batch_microseconds(lambda: session.run_with_iobinding(binding), seconds, time.process_time)
    )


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
        try:
            runs = benchmark_batches(command, seconds)
        except RuntimeError as error:
            row.note = str(error)
            return row
    row.ours = min(run["cpu_time"] for run in runs)
    if runs[0].get("label"):
        row.note = f"ONNX Runtime does not pass: {runs[0]['label']}"
    return row


def format_row(row: Row) -> str:
    times = ["" if value is None else f"{value:,.1f}" for value in (row.ours, row.peer)]
    speedup = "" if row.speedup is None else f"{row.speedup:.2f}"
    return table_row(row.name, *times, speedup, row.note[:160])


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
