"""Usage: hardware_test.py BUILD_FOLDER [CLASS...]

The rehearsal needs a Python with PyTorch and JAX. LOCKSTEP_PEERS_PYTHON names one; otherwise
micromamba installs one into the build folder, since PyPI's PyTorch brings gigabytes of CUDA.
"""

import json
import os
import subprocess
import sys
import tarfile
import tempfile
import unittest
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(sys.argv.pop(1)).resolve()
sys.path.append(str(ROOT / "benchmarks"))

from compare_devices import differences  # noqa: E402
from gpu_peers_table import COPY, CUBLAS, DEFAULT, RESIDENT, Row, page  # noqa: E402
from jobs import FAILED, PASSED, UNFINISHED, Job, Outcome, Record  # noqa: E402
from steps import STEPS, Target, check_job  # noqa: E402


class InScratch(unittest.TestCase):
    def setUp(self):
        scratch = tempfile.TemporaryDirectory(prefix="with space ")
        self.addCleanup(scratch.cleanup)
        self.scratch = Path(scratch.name)


class Jobs(InScratch):
    def step(self, *jobs, seconds=60, heading="# A"):
        record = Record(self.scratch / "out", [heading], ["step", "other"])
        record.run_step("step", lambda: list(jobs), seconds)
        record.pack()
        return record, [outcome.verdict for outcome in record.steps["step"].values()]

    def test_no_kind_of_failure_stops_the_next_job(self):
        record, verdicts = self.step(
            Job("status", [["false"], ["true"]]),
            Job("missing", [[self.scratch / "no such program"]]),
            Job("reviewed", [["true"]], lambda log: Outcome(FAILED)),
            Job("good", [["true"]]),
        )
        self.assertEqual(verdicts, [FAILED, FAILED, FAILED, PASSED])
        with tarfile.open(record.archive) as archive:
            summary = archive.extractfile("out/summary.md").read().decode()
        self.assertIn("| step | FAILED |", summary)
        self.assertIn("| other | not run |", summary)

    def test_a_hang_is_stopped_and_later_runs_go_on_from_there(self):
        hang = Job("hang", [["sh", "-c", "test -e done || exec sleep 600"]])
        after = Job("after", [["mkdir", "done"]])  # which would fail a second time
        self.assertEqual(self.step(hang, after, seconds=1)[1], [UNFINISHED, UNFINISHED])
        for _ in range(2):
            self.assertEqual(self.step(hang, after)[1], [PASSED, PASSED])

    def test_another_bundles_results_are_refused(self):
        self.step()
        with self.assertRaisesRegex(RuntimeError, "another folder"):
            self.step(heading="# B")

    def test_a_fault_that_never_fired_is_no_pass(self):
        job = check_job(Target(ROOT, self.scratch, False, 90), ".", "name", [], "device-lost")
        report = {"summary": {"pass": 1}, "results": [{"fault_fired": False}]}
        (self.scratch / "name.json").write_text(json.dumps(report))
        self.assertEqual(job.review("").verdict, FAILED)

    def test_the_sanitizer_must_say_that_it_found_nothing(self):
        job = STEPS["sanitizer"](Target(ROOT, self.scratch, False, 90))[0]
        self.assertEqual(job.review("========= ERROR SUMMARY: 0 errors").verdict, PASSED)
        for log in "", "========= ERROR SUMMARY: 10 errors":
            self.assertEqual(job.review(log).verdict, FAILED)

    def test_outputs_differ_by_the_sign_of_zero(self):
        printed = '{"y": {"type": "f32[1,2]", "data": [["nan", %s]]}}'
        self.assertEqual(differences(printed % "0", printed % "0"), [])
        found = differences(printed % "0", printed % "-0")
        self.assertEqual(found, ["1 of y, f32[1,2], as in 0 and -0"])


class Figures(unittest.TestCase):
    """The times here are made up, to check the arithmetic."""

    def setUp(self):
        def row(name, times, host=1):
            times = {side: [time, time, 100 * time] for side, time in times.items()}
            moved = {DEFAULT: 900, COPY: 2000}
            return Row(name, True, times=times, host_times={DEFAULT: [host]}, bytes_moved=moved)

        self.groups = {
            "loops": [
                row("a", {DEFAULT: 4, RESIDENT: 1, "eager": 9, "JAX": 2}),
                row("b", {DEFAULT: 1, RESIDENT: 1, "graph": 4.5, "JAX": 7}),
            ],
            "kernels": [row("c", {DEFAULT: 20}, host=12)],
            "ceilings": [
                row("d", {DEFAULT: 1, COPY: 2}),
                row("matmul", {DEFAULT: 15, CUBLAS: 10.5, "eager": 11, "graph": 10}),
            ],
        }

    def answers(self):
        lines = page(self.groups).split("| Outcome |")[1].splitlines()[2:8]
        return [" ".join(line.split("|")[3:]).split() for line in lines]

    def test_each_figure_is_held_to_its_target(self):
        expected = "1.500 missed,3.000 met,0.900 met,1.500 missed,1.050 met,12.000 missed"
        self.assertEqual(self.answers(), [one.split() for one in expected.split(",")])

    def test_a_failed_peer_leaves_the_figure_open(self):
        self.groups["loops"][0].problems["compile"] = "no"
        self.assertIn("(3.000 so far) not answered: 1 of 2", " ".join(self.answers()[1]))
        self.assertEqual(self.answers()[5], ["12.000", "missed"])

    def test_a_rehearsal_shows_no_time(self):
        self.groups["kernels"][0].rehearsal = True
        self.assertEqual(self.answers(), [["rehearsed,", "not", "measured"]] * 6)
        self.assertNotIn("±", page(self.groups))


def peers_python():
    if chosen := os.environ.get("LOCKSTEP_PEERS_PYTHON"):
        return chosen
    prefix = BUILD / "peers"
    python = prefix / "bin/python"
    if not python.exists():
        create = ["micromamba", "create", "-yq", "-p", prefix, "-c", "conda-forge"]
        subprocess.run([*create, "python=3.12", "pytorch-cpu", "pip"], check=True)
    subprocess.run([python, "-m", "pip", "install", "--quiet", "jax"], check=True)
    return str(python)


class Rehearsal(InScratch):
    def setUp(self):
        super().setUp()
        packed = self.scratch / "bundle.tar.gz"
        bundle = [ROOT / "ci/hardware", "bundle", "--build", BUILD, "--out", packed]
        subprocess.run(bundle, check=True)
        subprocess.run(["tar", "xf", packed], cwd=self.scratch, check=True)
        self.bundle = self.scratch / "lockstep-hardware"
        self.environment = os.environ | {"PYTHON": peers_python(), "CUDA_VISIBLE_DEVICES": ""}

    def hardware(self, *arguments):
        command = [self.bundle / "ci/hardware", *arguments]
        return subprocess.run(command, cwd=self.scratch, env=self.environment).returncode

    def test_every_step_passes_from_a_moved_bundle(self):
        for binary in [*self.bundle.glob("bin/*"), *self.bundle.glob("lib/lockstep/*")]:
            for line in subprocess.check_output(["ldd", binary], text=True).splitlines():
                if "=>" in line and str(self.bundle) not in line:
                    self.assertRegex(line, r"lib(c|m|mvec|gcc_s|stdc\+\+)\.so")
        self.assertEqual(self.hardware("run"), 2)
        self.assertEqual(self.hardware("rehearse"), 0)
        with tarfile.open(self.scratch / "rehearsal.tar.gz") as archive:
            summary = archive.extractfile("rehearsal/summary.md").read().decode()
        self.assertTrue(summary.startswith("# REHEARSAL, NOT HARDWARE"))
        self.assertEqual(summary.count("rehearsed, not measured"), 6)
        for step in STEPS:
            self.assertIn(f"| {step} | passed |", summary)

    def test_wrong_outputs_are_not_timed_and_the_next_step_runs(self):
        peer = self.bundle / "benchmarks/gpu_peers_jax.py"
        peer.write_text(peer.read_text().replace("(t.x.T,)", "(t.x,)"))
        self.assertEqual(self.hardware("rehearse", "kernels", "certify"), 1)
        summary = (self.scratch / "rehearsal/summary.md").read_text()
        self.assertIn("| kernels | FAILED |", summary)
        self.assertIn("| certify | passed |", summary)
        rows = json.loads((self.scratch / "rehearsal/benchmarks.json").read_text())
        (wrong,) = (row for row in rows if row["problems"])
        self.assertEqual(wrong["name"], "transpose@64")
        self.assertIn("no pass from the oracle", wrong["problems"]["JAX"])
        self.assertNotIn("JAX", wrong["times"])

    def test_a_wrong_device_is_not_timed(self):
        programs = self.bundle / "bin"
        command = [programs / "lockstep", "exec", "--device", "virtual:sm_90"]
        command += ["--defect", "stale-pointer", "--", programs / "lockstep_benchmark"]
        command += [self.bundle / "benchmarks/kernels/softmax.json@8", "--backend", "cuda"]
        ran = subprocess.run([*command, "--on-device"], capture_output=True, text=True)
        self.assertEqual(ran.returncode, 1)
        self.assertIn("ERROR OCCURRED: 'output 'y'", ran.stdout)


if __name__ == "__main__":
    unittest.main()
