"""Shows that the suite notices every defect, by wrong outputs.

By default each defect meets one case that is known to catch it. With --table it meets the whole
suite and ONNX's node tests, and the table of docs/faults.md is printed.
"""

import argparse
import json
import re
import subprocess
import sys
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

WITNESSES = {
    "stale-input": "known-bugs/clip_int64_large",
    "stale-scalar": "replay/counter_fed_back",
    "stale-output": "known-bugs/clip_int64_large",
    "stale-pointer": "known-bugs/clip_int64_large",
    "stale-shape": "replay/same_count_new_shape",
    "warm-up-run": "examples/nested_loops",
    "work-left-out": "known-bugs/clip_int64_large",
    "scratch-survives": "reductions/one_very_long_row",
    "dropped-edge": "known-bugs/scatterelements_mul",
    "ignored-wait": "operators/split_uneven",
    "early-synchronize": "known-bugs/clip_int64_large",
    "early-free": "operators/scatter_nd",
    "short-copy": "replay/new_index",
    "skipped-memset": "reductions/one_very_long_row",
    "extra-trip": "examples/nested_loops",
    "missing-trip": "examples/nested_loops",
    "zero-trip-loop-runs": "control/empty_carried",
    "inner-loop-not-rearmed": "examples/nested_loops",
    "stale-condition": "control/if_from_data",
    "host-loop-stops": "examples/nested_loops",
    "tf32-products": "known-bugs/gemm_identity_transpose",
    "f16-accumulation": "known-bugs/lpnorm_l1_sign",
    "single-precision-f64": "types/f64_keeps_its_bits",
    "approximate-math": "known-bugs/lpnorm_l1_sign",
    "truncated-f16": "special-values/narrowing_ties",
    "truncated-bf16": "special-values/narrowing_ties",
    "round-half-away": "operators/quantize",
    "flipped-low-bit": "known-bugs/clip_int64_large",
    "ignored-nan": "special-values/comparisons",
    "dropped-clip-bound": "fusion/clip_after_product",
    "narrow-int64": "types/wide_products",
    "floored-division": "types/wide_products",
    "index-overflow": "shapes/last_row_of_large_table",
    "grid-limit": "shapes/large_batch_rows",
    "skipped-last-block": "reductions/one_very_long_row",
    "skipped-barrier": "reductions/one_very_long_row",
    "lost-atomic-update": "replay/histogram",
    "sm86-wrong-shuffle": "examples/classifier_head",
}

# The table gives each defect one cell in which it can strike.
USUAL_CELL = ("--device", "virtual:sm_90")
HOST_LOOP_CELL = ("--device", "virtual:sm_86")
OTHER_CELLS = {
    "warm-up-run": HOST_LOOP_CELL,
    "host-loop-stops": HOST_LOOP_CELL,
    "sm86-wrong-shuffle": HOST_LOOP_CELL,
    "ignored-wait": (*USUAL_CELL, "--flag", "graph=false"),
}

WRONG_OUTPUT = re.compile(r"output '.*expected .*actual ")
# Lockstep runs a case again with its tensors on the device, which a plain test runner would not.
REPLAY = "with its inputs and outputs on the device"

Result = dict[str, Any]


def check(program: Path, *words: str | Path) -> tuple[int, list[Result]]:
    """The exit status, and the results that failed by a wrong output."""
    command = [program, "check", *words, "--max-trips", "20000", "--json", "-"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode not in (0, 1):
        sys.exit(done.stderr)
    results = json.loads(done.stdout)["results"]
    wrong = [r for r in results if r["verdict"] == "fail" and WRONG_OUTPUT.search(r["message"])]
    return done.returncode, wrong


def list_defects(program: Path) -> dict[str, str]:
    lines = subprocess.check_output([program, "list", "defects"], text=True).splitlines()
    return {name: summary for name, summary in (line.split(maxsplit=1) for line in lines)}


def has_witness(program: Path, defect: str) -> bool:
    case = program.parent.parent / f"share/lockstep/cases/{WITNESSES[defect]}.json"
    status, wrong = check(program, case, "--defect", defect)
    return status == 1 and bool(wrong)


def catches(program: Path, *cases: Path) -> list[Result]:
    """Every defect in its cell, against the cases or else the installed suite."""
    options: dict[tuple[str, ...], list[str]] = defaultdict(list)
    for defect in list_defects(program):
        options[OTHER_CELLS.get(defect, USUAL_CELL)] += ["--defect", defect]
    caught = []
    for cell, defects in options.items():
        words: list[str | Path] = [*cases, "--backend", "cuda", "--matrix", "defaults", *cell]
        wrong_anyway = {result["case"] for result in check(program, *words)[1]}
        caught += [r for r in check(program, *words, *defects)[1] if r["case"] not in wrong_anyway]
    return caught


def print_table(program: Path, node_tests: Path) -> list[str]:
    """Returns the defects that the suite missed."""
    suite = Counter(result["defect"] for result in catches(program))
    onnx = Counter(r["defect"] for r in catches(program, node_tests) if REPLAY not in r["message"])
    defects = list_defects(program)
    print("| Defect | What goes wrong | Suite | ONNX |\n|---|---|--:|--:|")
    for name, summary in defects.items():
        print(f"| `{name}` | {summary} | {suite[name]} | {onnx[name]} |")
    print(f"| **Caught, of {len(defects)}** | | **{len(suite)}** | **{len(onnx)}** |")
    return [name for name in defects if name not in suite]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=Path)
    parser.add_argument("--table", type=Path, metavar="NODE_TESTS")
    arguments = parser.parse_args()
    program = arguments.program.resolve()
    if arguments.table:
        missed = print_table(program, arguments.table)
    else:
        missed = [name for name in list_defects(program) if not has_witness(program, name)]
    if missed:
        sys.exit(f"no wrong output under: {', '.join(missed)}")


if __name__ == "__main__":
    main()
