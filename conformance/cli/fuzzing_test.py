"""End-to-end tests of outside backends, `fuzz` and `reduce`."""

import json
import re
import subprocess
import sys
import unittest
from pathlib import Path

from cli_test import CPU, DEFAULTS, DOUBLE, PROGRAM, Base, tensor

ROOT = Path(__file__).parents[2]
PYTHON = ["--python", sys.executable]
ONNXRUNTIME = ["--backend", "onnxruntime", *PYTHON]
MANUAL_BACKEND = re.findall(r"```python\n(.*?)```", (ROOT / "docs/backends.md").read_text(), re.S)[
    0
]

# Doubles its input, and is wrong on every third run.
FLAKY_BACKEND = """
import itertools, types
runs = itertools.count()
def prepare(model, device):
    return types.SimpleNamespace(run=lambda inputs: [2 * inputs[0] + (next(runs) % 3 == 2)])
"""

SUM = {**DOUBLE, "nodes": [{"op": "ReduceSum", "in": ["x"], "out": ["y"]}], "runs": []}


class Fuzzing(Base):
    def test_the_manuals_python_backend_and_its_flag_join_the_matrix(self):
        self.write("my_backend.py", MANUAL_BACKEND)
        cases = [self.write("double.json", DOUBLE), self.write("sum.json", SUM)]
        report = self.check(*cases, "--backend", "python:my_backend", *PYTHON)
        cells = {(r["case"], r["flags"]["contiguous"], r["verdict"]) for r in report["results"]}
        self.assertLessEqual({("double", True, "pass"), ("double", False, "pass")}, cells)
        self.assertIn(("sum", True, "unsupported"), cells)

    def test_the_example_plugin_survives_fuzzing(self):
        plugin = next(PROGRAM.parents[1].rglob("example_plugin.so"))
        self.lockstep("fuzz", "--backend", f"plugin:{plugin}", "--count", 300, "--nodes", 2, "-j1")
        self.assertFalse((self.folder / "findings").exists())

    def test_a_missing_package_says_what_to_install(self):
        words = ["check", self.write("a.json", DOUBLE), "--backend", "python:absent_one", *PYTHON]
        self.lockstep(*words, status=2, says="pip install absent_one")

    def test_a_crash_costs_one_cell(self):
        killer = "import os\ndef prepare(model, device): os.kill(os.getpid(), 8)\n"
        self.write("a.json", DOUBLE)
        backend = f"python:{self.write('killer.py', killer)}"
        report = self.check("a.json", "--backend", backend, *CPU, *PYTHON, *DEFAULTS, status=1)
        self.assertEqual({row["verdict"] for row in report["results"]}, {"crash", "pass"})
        self.assertIn("SIGFPE", json.dumps(report))

    def test_a_finding_is_reduced_and_its_command_shows_it(self):
        wrong = self.write("wrong.py", MANUAL_BACKEND.replace("np.subtract", "np.add"))
        words = ["--backend", f"python:{wrong}", *PYTHON, "-j1", "--nodes", 1, "--count", 400]
        done = self.lockstep("fuzz", *words, "--out", "found", status=1, says="fail in Sub")
        commands = [line for line in done.stdout.splitlines() if " check " in line]
        self.assertEqual(len(commands), len(list((self.folder / "found").iterdir())))
        self.assertEqual(subprocess.run(commands[0], shell=True, capture_output=True).returncode, 1)

    def test_reduce_refuses_a_case_that_passes(self):
        words = ["reduce", self.write("a.json", DOUBLE), *CPU, "--out", "small.json"]
        self.lockstep(*words, status=2, says="does not fail")
        self.assertFalse((self.folder / "small.json").exists())

    def test_reduce_reports_a_flaky_case(self):
        case = self.write("a.json", {**DOUBLE, "runs": DOUBLE["runs"][:1]})
        backend = f"python:{self.write('flaky.py', FLAKY_BACKEND)}"
        words = ["reduce", case, "--backend", backend, *PYTHON, "--out", "small.json"]
        self.lockstep(*words, status=1, says="flaky")

    def test_reduce_names_the_optimizer_of_onnxruntime(self):
        nodes = [
            {"op": "Neg", "in": ["x"], "out": ["negated"]},
            {"op": "DequantizeLinear", "in": ["negated", "scale"], "out": ["real"]},
            {"op": "Transpose", "in": ["real"], "out": ["turned"]},
            {"op": "Exp", "in": ["turned"], "out": ["y"]},
        ]
        case = {**SUM, "opset": 13, "inputs": {"x": "i8[4,5]"}, "nodes": nodes}
        self.write("a.json", {**case, "constants": {"scale": tensor("f32[]", 0.5)}})
        says = ["to 2 nodes and 1 run", "fails only with optimization_level=all|extended|basic"]
        self.lockstep("reduce", "a.json", *ONNXRUNTIME, "--out", "small.json", says=says)

    def test_every_listed_finding_still_fails_on_onnxruntime(self):
        findings = ROOT / "docs/findings"
        report = self.check(findings, *ONNXRUNTIME, *CPU, *DEFAULTS, status=1)
        listed = re.findall(r"\(findings/(.*?)\.json\)", (ROOT / "docs/findings.md").read_text())
        self.assertCountEqual(listed, [path.stem for path in findings.glob("*.json")])
        for row in report["results"]:
            wanted = ["pass"] if row["backend"] == "cpu" else ["fail", "error", "crash"]
            self.assertIn(row["verdict"], wanted, row["case"])


if __name__ == "__main__":
    unittest.main()
