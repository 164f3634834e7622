"""Measures the oracle, and two fixed tolerances, on correct and faulty implementations.

Prints the tables of docs/oracle.md, and exits 1 if the oracle raises a false alarm or catches
under 95% of the faults that can be told from rounding.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from implementations import CORRECT, FAULTY, TRUTH
from onnx import numpy_helper
from programs import PROGRAMS, TYPES, Array, Builder

TOLERANCES = {"ONNX": (1e-3, 1e-7), "Polygraphy": (1e-5, 1e-5)}  # relative, absolute
JUDGES = ["oracle", *TOLERANCES]
# A fault stands out when its largest error is this many times that of any correct implementation.
STANDS_OUT = 10


@dataclass
class Trial:
    program: str
    type_name: str
    implementation: str
    error: float
    verdicts: dict[str, str]
    stands_out: bool = False


def oracle_verdict(lockstep: Path, model: Path, result: Array) -> str:
    np.save(model.with_name("y.npy"), result)
    report = model.with_name("report.json")
    report.unlink(missing_ok=True)
    command: list[str | Path] = [lockstep, "compare", model, model.parent, "--json", report]
    finished = subprocess.run(command, capture_output=True, text=True, check=False)
    if not report.exists():
        raise RuntimeError(finished.stderr)
    return str(json.loads(report.read_text())["results"][0]["verdict"])


def results_for(model: onnx.ModelProto, inputs: dict[str, Array]) -> Iterator[tuple[str, Array]]:
    for name, implementation in CORRECT.items():
        yield name, implementation.run(model, inputs)
    if model.graph.output[0].type.tensor_type.elem_type != TYPES["bf16"]:  # it has no kernels
        session = onnxruntime.InferenceSession(model.SerializeToString())
        yield "ONNX Runtime", session.run(None, inputs)[0]
    plain = next(iter(CORRECT.values())).run(model, inputs)
    for name, implementation in FAULTY.items():
        result = implementation.run(model, inputs)
        if result.tobytes() != plain.tobytes():  # else the program has no place for this fault
            yield name, result


def measure(options: argparse.Namespace, folder: Path, program: str, type_name: str) -> list[Trial]:
    builder = Builder(TYPES[type_name])
    model = builder.model(PROGRAMS[program](builder))
    inputs = {builder.tensors[0].name: numpy_helper.to_array(builder.tensors[0])}
    closed = onnx.ModelProto()
    closed.CopyFrom(model)
    closed.graph.initializer.append(builder.tensors[0])
    closed.graph.ClearField("input")
    onnx.save(closed, folder / "model.onnx")

    truth = TRUTH.run(model, inputs)
    trials = []
    for name, result in results_for(model, inputs):
        if options.magnify:
            if name in FAULTY:
                continue
            result = (truth + options.magnify * (result - truth)).astype(result.dtype)
        verdicts = {"oracle": oracle_verdict(options.lockstep, folder / "model.onnx", result)}
        for judge, (relative, absolute) in TOLERANCES.items():
            is_close = np.allclose(
                result.astype(float), truth.astype(result.dtype).astype(float), relative, absolute
            )
            verdicts[judge] = "pass" if is_close else "fail"
        error = float(np.abs(result.astype(float) - truth).max())
        trials.append(Trial(program, type_name, name, error, verdicts))
    worst_correct = max(t.error for t in trials if t.implementation not in FAULTY)
    for trial in trials:
        trial.stands_out = not trial.error <= STANDS_OUT * worst_correct
    return trials


def count(trials: list[Trial], judge: str, verdict: str) -> int:
    return sum(trial.verdicts[judge] == verdict for trial in trials)


def everything(_: Trial) -> str:
    return "**all**"


def print_table(title: str, trials: list[Trial], *keys: Callable[[Trial], str]) -> None:
    print(
        f"\n| {title} | Runs | Oracle fails | Oracle inconclusive | ONNX fails | Polygraphy fails |"
    )
    print("|---|" + "---:|" * 5)
    for key in (*keys, everything):
        for label in dict.fromkeys(map(key, trials)):
            group = [trial for trial in trials if key(trial) == label]
            oracle, *others = (count(group, judge, "fail") for judge in JUDGES)
            cells = [label, len(group), oracle, count(group, "oracle", "inconclusive"), *others]
            print("| " + " | ".join(map(str, cells)) + " |")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("lockstep", type=Path, help="the lockstep program")
    parser.add_argument("--verbose", action="store_true", help="list each miss and false alarm")
    parser.add_argument(
        "--magnify", type=float, help="multiply correct results' errors, to see the room left"
    )
    arguments = parser.parse_args()
    onnxruntime.set_default_logger_severity(3)
    with tempfile.TemporaryDirectory() as folder, np.errstate(all="ignore"):
        trials = [
            trial
            for type_name in TYPES
            for program in PROGRAMS
            for trial in measure(arguments, Path(folder), program, type_name)
        ]
    correct = [trial for trial in trials if trial.implementation not in FAULTY]
    clear = [trial for trial in trials if trial.implementation in FAULTY and trial.stands_out]
    faint = [trial for trial in trials if trial.implementation in FAULTY and not trial.stands_out]

    print(f"{len(PROGRAMS)} programs")
    print_table("Correct implementations", correct, lambda t: t.type_name)
    print_table("Faults that stand out", clear, lambda t: t.implementation, lambda t: t.type_name)
    print_table("Faults near rounding error", faint, lambda t: t.type_name)
    for group, wanted in ((correct, "pass"), (clear + faint, "fail")):
        for trial in group:
            if arguments.verbose and trial.verdicts["oracle"] != wanted:
                print(trial)
    catches_enough = count(clear, "oracle", "fail") >= 0.95 * len(clear)
    return 0 if catches_enough and count(correct, "oracle", "fail") == 0 else 1


if __name__ == "__main__":
    sys.exit(main())
