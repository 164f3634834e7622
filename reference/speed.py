"""Times the reference beside ONNX's ReferenceEvaluator, in CPU time on one thread.

Prints the speed table of docs/reference.md. It needs a build of the `bench` preset.
"""

import argparse
import contextlib
import json
import os
import resource
import statistics
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

os.environ["OPENBLAS_NUM_THREADS"] = "1"  # NumPy reads this as it loads

import numpy as np
import onnx
from onnx import numpy_helper, parser
from onnx.reference import ReferenceEvaluator

IMAGE = "float[1,64,56,56] x"
ROWS = "float[512,1024] x"
# Each program's inputs and body, in ONNX's text syntax.
KERNELS = {
    "MatMul": ("float[512,512] x, float[512,512] w", "y = MatMul(x, w)"),
    "Conv": (f"{IMAGE}, float[64,64,3,3] w", "y = Conv<pads = [1,1,1,1]>(x, w)"),
    "MaxPool": (IMAGE, "y = MaxPool<kernel_shape = [3,3]>(x)"),
    "AveragePool": (IMAGE, "y = AveragePool<kernel_shape = [3,3]>(x)"),
    "Softmax": (ROWS, "y = Softmax(x)"),
    "LayerNormalization": (
        f"{ROWS}, float[1024] s, float[1024] b",
        "y = LayerNormalization(x,s,b)",
    ),
    "Loop": (
        "float[16] x",
        """n = Constant<value = int64 {1000}>()
           go = Constant<value = bool {1}>()
           y = Loop<body = step (int64 i, bool c, float[16] v) => (bool d, float[16] w) {
               d = Identity(c)
               w = Add(v, x)
           }>(n, go, x)""",
    ),
}
LEAST_SECONDS = 0.5


def evaluator_seconds(model: onnx.ModelProto) -> float:
    random = np.random.default_rng(0)
    inputs = {
        value.name: random.standard_normal(
            [size.dim_value for size in value.type.tensor_type.shape.dim], np.float32
        )
        for value in model.graph.input
    }
    evaluator = ReferenceEvaluator(model)
    start, runs = time.process_time(), 0
    while time.process_time() - start < LEAST_SECONDS:
        evaluator.run(None, inputs)
        runs += 1
    return (time.process_time() - start) / runs


def time_kernels(binaries: Path) -> dict[str, tuple[float, float]]:
    """Each kernel's seconds in the ReferenceEvaluator and in Lockstep."""
    header = '<ir_version: 10, opset_import: ["": 21]>'
    models = {
        name: parser.parse_model(f"{header} main ({inputs}) => (float[] y) {{ {body} }}")
        for name, (inputs, body) in KERNELS.items()
    }
    with tempfile.TemporaryDirectory() as folder:
        for name, model in models.items():
            onnx.save(model, Path(folder, f"{name}.onnx"))
        report = subprocess.check_output(
            [binaries / "reference_bench", "--benchmark_format=json"],
            env=os.environ | {"LOCKSTEP_BENCH_CASES": folder},
        )
    ours = {row["name"]: row["cpu_time"] / 1000 for row in json.loads(report)["benchmarks"]}
    return {name: (evaluator_seconds(model), ours[name]) for name, model in models.items()}


def stored_tensors(folder: Path, pattern: str) -> list[Any]:
    paths = sorted(folder.glob(pattern), key=lambda path: (len(path.name), path.name))
    return [numpy_helper.to_array(onnx.load_tensor(path)) for path in paths]


def check_with_evaluator(test: Path) -> None:
    evaluator = ReferenceEvaluator(onnx.load(test / "model.onnx"))
    for data in test.glob("test_data_set_*"):
        inputs = dict(zip(evaluator.input_names, stored_tensors(data, "input_*"), strict=True))
        stored = stored_tensors(data, "output_*")
        for actual, expected in zip(evaluator.run(None, inputs), stored, strict=True):
            np.testing.assert_allclose(np.asarray(actual), expected, rtol=1e-3, atol=1e-7)


def children_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def time_node_tests(binaries: Path) -> tuple[int, float, float]:
    """How many node tests Lockstep supports, and each side's seconds to load, run and compare."""
    tests = Path(onnx.__file__).parent / "backend/test/data/node"
    check: list[str | Path] = [binaries / "lockstep", "check", "--backend", "reference", "-j", "1"]
    with tempfile.NamedTemporaryFile(suffix=".json") as report:
        subprocess.run([*check, tests, "--json", report.name], capture_output=True, check=False)
        results = json.loads(Path(report.name).read_text())["results"]
    supported = sorted({tests / row["case"] for row in results if row["verdict"] != "unsupported"})

    start = children_seconds()
    finished = subprocess.run([*check, *supported], capture_output=True, text=True, check=False)
    ours = children_seconds() - start
    if f"{len(supported)} cases" not in finished.stdout:
        raise RuntimeError(finished.stderr)
    start = time.process_time()
    for test in supported:
        with contextlib.suppress(Exception), np.errstate(all="ignore"):  # it fails a few
            check_with_evaluator(test)
    return len(supported), time.process_time() - start, ours


def main() -> None:
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("binaries", type=Path, help="the build's bin folder")
    binaries = arguments.parse_args().binaries
    print("| Program | ReferenceEvaluator | Lockstep | Ratio |\n|---|---:|---:|---:|")
    kernels = time_kernels(binaries)
    for name, (theirs, ours) in kernels.items():
        print(f"| {name} | {theirs * 1e3:.1f} ms | {ours * 1e3:.2f} ms | {theirs / ours:.2f}× |")
    mean = statistics.geometric_mean(theirs / ours for theirs, ours in kernels.values())
    print(f"| Geometric mean | | | {mean:.1f}× |", flush=True)
    count, theirs, ours = time_node_tests(binaries)
    rates = f"{count / theirs:.0f} a second | {count / ours:.0f} a second"
    print(f"| {count} node tests | {rates} | {theirs / ours:.1f}× |")


if __name__ == "__main__":
    main()
