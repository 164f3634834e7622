"""End-to-end tests of the built program, which LOCKSTEP names."""

import copy
import itertools
import json
import os
import pty
import re
import shutil
import signal
import subprocess
import tempfile
import time
import unittest
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

PROGRAM = Path(os.environ["LOCKSTEP"]).resolve()
SUITE = PROGRAM.parent.parent / "share/lockstep/cases"
SMS = [75, 80, 86, 89, 90, 100, 120]
CPU = ["--backend", "cpu"]
DEFAULTS = ["--matrix", "defaults"]


def tensor(kind, data):
    return {"type": kind, "data": data}


DOUBLE = {
    "lockstep": 1,
    "opset": 21,
    "inputs": {"x": "f32[n]"},
    "nodes": [{"op": "Add", "in": ["x", "x"], "out": ["y"]}],
    "outputs": ["y"],
    "runs": [
        {"inputs": {"x": tensor("f32[3]", [1, 2, 3])}},
        {"inputs": {"x": tensor("f32[3]", [4, 5, 6])}},
    ],
}
WRONG = {**DOUBLE, "runs": [{**DOUBLE["runs"][0], "expect": {"y": tensor("f32[3]", [2, 4.5, 6])}}]}
OUT_OF_SCOPE = {**DOUBLE, "nodes": [{"op": "RandomNormalLike", "in": ["x"], "out": ["y"]}]}
ENDLESS = {
    **DOUBLE,
    "constants": {"yes": tensor("bool[]", True)},
    "nodes": [
        {
            "op": "DoWhile",
            "in": ["x"],
            "out": ["y"],
            "attrs": {
                "body": {
                    "inputs": ["v"],
                    "nodes": [{"op": "Neg", "in": ["v"], "out": ["w"]}],
                    "outputs": ["yes", "w"],
                }
            },
        }
    ],
}


def example(name):
    return next(SUITE.resolve().rglob(name + ".json"))


def on(sm):
    return ["--backend", "cuda", "--device", f"virtual:sm_{sm}"]


def cell_of(row):
    flags = tuple(sorted(row["flags"].items()))
    return row["case"], row["backend"], row["device"], row["fault"], flags


def verdicts(report):
    return [(cell_of(row), row["verdict"]) for row in report["results"]]


def processes_mentioning(word):
    found = []
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        try:
            if word.encode() in path.read_bytes():
                found.append(path.parent.name)
        except OSError:
            pass
    return found


class Base(unittest.TestCase):
    prefix = "lockstep test "  # every path then has spaces

    def setUp(self):
        self.folder = Path(tempfile.mkdtemp(prefix=self.prefix))
        self.addCleanup(shutil.rmtree, self.folder)

    def write(self, name, content):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content if isinstance(content, str) else json.dumps(content, indent=1))
        return path

    def lockstep(self, *words, status=0, says=(), env=None):
        done = subprocess.run(
            [PROGRAM, *map(str, words)],
            cwd=self.folder,
            env={**os.environ, **(env or {})},
            capture_output=True,
            text=True,
        )
        text = done.stdout + done.stderr
        self.assertEqual(done.returncode, status, text)
        for words in [says] if isinstance(says, str) else says:
            self.assertIn(words, text)
        return done

    def check(self, *words, **expected):
        self.lockstep("check", *words, "--json", "report.json", **expected)
        return json.loads((self.folder / "report.json").read_text())

    def outputs(self, *words):
        return json.loads(self.lockstep("run", *words).stdout)

    def start_endless(self, *words):
        """Starts a command whose last case never ends, once its first has had time to."""
        self.write("cases/a.json", DOUBLE)
        self.write("cases/z.json", ENDLESS)
        terminal, follower = pty.openpty()
        self.addCleanup(os.close, terminal)
        command = [PROGRAM, *words, self.folder / "cases", *CPU, "-j1", f"--max-trips={10**15}"]
        process = subprocess.Popen(command, cwd=self.folder, stdout=follower, stderr=follower)
        os.close(follower)
        self.addCleanup(process.kill)
        shown = b""
        while not re.search(rb"1/2 cases.*left", shown):
            shown += os.read(terminal, 4096)
        return process


class MainJob(Base):
    def test_the_examples_pass_everywhere(self):
        names = ["classifier_head", "halve_until_small", "nested_loops", "positive_squares"]
        report = self.check(*map(example, names), *DEFAULTS, says="not hardware")
        targets = [("reference", None), ("cpu", None)]
        targets += [("cuda", f"virtual:sm_{sm}") for sm in SMS]
        passed = {cell[:3] for cell, verdict in verdicts(report) if verdict == "pass"}
        self.assertLessEqual({(name, *target) for name in names for target in targets}, passed)
        self.assertEqual(report["summary"]["pass"], len(report["results"]))
        self.assertRegex(report["environment"]["nvrtc"], r"^\d+\.\d+$")

    def test_the_loop_route_follows_the_sm(self):
        case = example("halve_until_small")
        for row in self.check(case, "--backend", "cuda", *DEFAULTS)["results"]:
            on_device = int(row["device"].split("_")[-1]) >= 90 if "sm_" in row["device"] else None
            if on_device is not None:
                self.assertEqual("conditional-node" in row["routes"], on_device)
                self.assertEqual("host-loop" in row["routes"], not on_device)
        self.assertEqual(self.outputs(case, *on(80)), self.outputs(case, *on(90)))
        notices = self.lockstep("run", case, *on(80), "--all-runs").stderr
        self.assertEqual(notices.count("notice:"), 1)

    def test_a_conditional_node_does_not_synchronize_between_trips(self):
        def synchronizations(sm, start):
            program = json.loads(example("halve_until_small").read_text())
            program["runs"] = [{"inputs": {"x": tensor("f32[2]", start)}}]
            row = self.check(self.write("loop.json", program), *on(sm), *DEFAULTS)["results"][0]
            return row["counters"]["host_synchronizations"]

        self.assertEqual(synchronizations(90, 2.0**3), synchronizations(90, 2.0**99))
        self.assertLess(synchronizations(80, 2.0**3), synchronizations(80, 2.0**99))

    def test_a_missing_conditional_kernel_is_an_error_only_where_it_is_needed(self):
        loop, plain = example("halve_until_small"), self.write("double.json", DOUBLE)
        fault = ["--fault", "conditional-kernel-missing"]
        remedy = ["conditional kernel", "device_loops=false"]
        self.lockstep("run", loop, *on(90), *fault, status=1, says=remedy)
        right = self.outputs(loop, *CPU)
        self.assertEqual(self.outputs(loop, *on(80), *fault), right)
        self.assertEqual(self.outputs(loop, *on(90), *fault, "--flag", "device_loops=false"), right)
        for sm in (80, 90):
            self.assertEqual(self.outputs(plain, *on(sm), *fault)["y"]["data"], [2, 4, 6])
        report = self.check(loop, plain, *on(80), *on(90), *fault, *DEFAULTS)
        self.assertEqual([row["verdict"] for row in report["results"]], ["pass"] * 4)
        fired = [cell_of(row)[:3] for row in report["results"] if row.get("fault_fired")]
        self.assertEqual(fired, [("halve_until_small", "cuda", "virtual:sm_90")])

    def test_a_second_run_compiles_and_instantiates_nothing(self):
        def built(program):
            row = self.check(self.write("p.json", program), *on(90), *DEFAULTS)["results"][0]
            return row["counters"]["module_loads"], row["counters"]["instantiations"]

        self.assertEqual(built(DOUBLE), built({**DOUBLE, "runs": DOUBLE["runs"][:1]}))

    def test_a_wrong_expect_is_shown_with_a_command_that_repeats_one_cell(self):
        case = self.write("it's $wrong/größe.json", WRONG)
        report = self.check(case, *on(80), "--fault", "none", status=1, says=["4.5", "repro: "])
        row = max(report["results"], key=lambda row: len(row["repro"]))
        worst = {"output": "y", "index": [1], "expected": "4.5", "actual": "4"}
        self.assertLessEqual(
            {key: str(value) for key, value in worst.items()}.items(),
            {key: str(value) for key, value in row["mismatches"][0].items()}.items(),
        )
        again = subprocess.run(row["repro"] + " --json -", shell=True, capture_output=True)
        self.assertEqual(again.returncode, 1)
        self.assertEqual(verdicts(json.loads(again.stdout)), [(cell_of(row), "fail")])

    def test_stored_outputs_that_contradict_the_reference_fail_the_reference_alone(self):
        case = self.write("stored.json", {**WRONG, "expect_is_rounded": True})
        report = self.check(case, *CPU, *DEFAULTS, status=1, says="4.5")
        rows = {row["backend"]: row for row in report["results"]}
        self.assertEqual(rows["cpu"]["verdict"], "inconclusive")
        self.assertIn("agrees with the reference", rows["cpu"]["message"])
        self.assertEqual(rows["reference"]["verdict"], "fail")
        again = subprocess.run(rows["reference"]["repro"], shell=True, capture_output=True)
        self.assertEqual(again.returncode, 1)

        (self.folder / "report.json").rename(self.folder / "before.json")
        self.check(case, *CPU, *DEFAULTS, "--baseline", "before.json")
        self.write("stored.json", DOUBLE)
        self.check(case, *CPU, *DEFAULTS, "--baseline", "before.json")

    def test_matching_wrong_stored_outputs_is_still_a_failure(self):
        case = self.write("stored.json", {**WRONG, "expect_is_rounded": True})
        for values, wanted in ([2, 4.5, 6], ["fail"]), ([2, 4, 6], ["inconclusive", "fail"]):
            np.save(self.folder / "y.npy", np.float32(values))
            self.lockstep("compare", case, ".", "--json", "report.json", status=1)
            rows = json.loads((self.folder / "report.json").read_text())["results"]
            self.assertEqual([row["verdict"] for row in rows], wanted)


class BadInput(Base):
    def test_bad_programs_name_the_file_the_place_and_the_cause(self):
        def changed(**node):
            program = copy.deepcopy(DOUBLE)
            program["constants"] = {"i": tensor("i32[3]", 1), "four": tensor("f32[4]", 1)}
            program["nodes"][0].update(node)
            return program

        programs = [
            ('{"lockstep": 1,\n "opset" 21}', ["bad.json:2"]),
            (changed(op="Ad"), ["nodes[0]", "did you mean 'Add'"]),
            (changed(**{"in": ["x", "i"]}), ["nodes[0]", "i32"]),
            (changed(**{"in": ["x", "four"]}), ["nodes[0]", "[4]"]),
            (changed(**{"in": ["x", "fuor"]}), ["nodes[0]", "did you mean 'four'"]),
            ({**DOUBLE, "runs": [{"inputs": {"xx": tensor("f32[3]", 1)}}]}, ["did you mean 'x'"]),
        ]
        for (program, says), command in itertools.product(programs, ["check", "run"]):
            with self.subTest(says=says, command=command):
                path = self.write("bad.json", program)
                self.lockstep(command, path, *CPU, status=2, says=["bad.json", *says])

    def test_bad_options_get_a_suggestion(self):
        case = self.write("double.json", DOUBLE)
        for words, says in [
            (["--flag", "grahp=true"], "did you mean 'graph'"),
            (["--flag", "graph=maybe"], "'maybe' is not true or false"),
            (["--flag", "graph"], "needs a value"),
            (["--backend", "cdua"], "did you mean 'cuda'"),
            (["--device", "sm_80"], "did you mean 'virtual:sm_80'"),
            (["--device", "virtual:sm_77"], "cannot compile"),
            (["--device", "gpu:99"], "there is no gpu:99"),
            (["--fault", "no-drivers"], "did you mean 'no-driver'"),
            (["--defect", "extra-trips"], "did you mean 'extra-trip'"),
            (["--timout", "1"], "did you mean '--timeout'"),
            (["--timeout", "nan"], "positive"),
            (["missing.json"], "missing.json"),
            (
                ["--flag=require_full_compilation=true", "--flag=fallback_data_dependent_ops=true"],
                "conflicts",
            ),
        ]:
            for command in ["check", "run"]:
                with self.subTest(words=words, command=command):
                    self.lockstep(command, case, *words, status=2, says=says)
        self.lockstep("chekc", status=2, says="did you mean 'check'")
        self.lockstep("check", case, "--matrix", "ful", status=2, says="did you mean 'full'")
        self.lockstep("check", case, "--shard", "0/2", status=2, says="I/N")
        self.lockstep("check", case, "-j0", status=2, says="at least 1")
        self.lockstep("check", "--matrix", "full", "--no-dedup", status=2, says="limit")
        self.lockstep("run", case, *on(80), *on(90), status=2, says="one cell")

    def test_a_bad_case_does_not_hide_the_others(self):
        self.write("cases/bad.json", "{")
        self.write("cases/good.json", DOUBLE)
        report = self.check("cases", *CPU, *DEFAULTS, status=2, says="bad.json")
        self.assertEqual(report["summary"]["pass"], 1)

    def test_what_is_out_of_scope_is_not_a_pass_and_not_a_failure(self):
        case = self.write("random.json", OUT_OF_SCOPE)
        self.check(case, *CPU, status=2, says=["NOTHING CHECKED", "RandomNormalLike"])
        summary = self.check(case, self.write("double.json", DOUBLE), *CPU, *DEFAULTS)["summary"]
        self.assertEqual((summary["pass"], summary["unsupported"]), (1, 1))

    def test_a_loop_that_never_ends_is_stopped(self):
        case = self.write("endless.json", ENDLESS)
        for limit in [["--max-trips=50"], [f"--max-trips={10**15}", "--timeout=0.2"]]:
            report = self.check(case, *limit, status=1)
            self.assertEqual({row["verdict"] for row in report["results"]}, {"timeout"})
            for cell in [["--backend", "reference"], CPU, on(80), on(90)]:
                self.lockstep("run", case, *cell, *limit, status=1)

    def test_an_unwritable_report_is_refused_before_the_run(self):
        endless = [self.write("endless.json", ENDLESS), f"--max-trips={10**15}"]
        for option in ["--json", "--junit", "--html", "--markdown", "--write-baseline"]:
            self.lockstep("check", *endless, option, "no/such/file", status=2, says="no/such/file")


class OneCase(Base):
    def test_saved_outputs_compare_equal_and_altered_ones_do_not(self):
        case = self.write("double.json", DOUBLE)
        self.lockstep("run", case, "--save", "out")
        np.testing.assert_array_equal(np.load(self.folder / "out/y.npy"), [2, 4, 6])
        self.lockstep("compare", case, "out", says="PASS")
        np.save(self.folder / "out/y.npy", np.float32([2, 4, 6.001]))
        self.lockstep("compare", case, "out", status=1, says=["6.001", "lockstep compare"])
        self.lockstep("compare", case, "elsewhere", status=2, says="y.npy")

    def test_run_picks_a_run(self):
        case = self.write("double.json", DOUBLE)
        second = {"y": tensor("f32[3]", [8, 10, 12])}
        self.assertEqual(self.outputs(case, *CPU, "--run", "2"), second)
        self.assertEqual(self.outputs(case, "--backend", "reference", "--all-runs")[1], second)
        self.lockstep("run", case, "--run", "3", status=2, says="has 2 runs")

    def test_convert_goes_both_ways(self):
        case = example("nested_loops")
        self.lockstep("convert", case, "model.onnx")
        self.lockstep("convert", "model.onnx", "back.json")
        self.assertEqual(self.outputs("back.json", *CPU), self.outputs(case, *CPU))
        self.lockstep("convert", case, "model.txt", status=2, says=".onnx")

    def test_explain_shows_flags_routes_and_code(self):
        case = example("halve_until_small")
        self.lockstep("explain", case, *on(80), says=["implied by compiler", "host"])
        self.lockstep("explain", case, says="LOCKSTEP_COMPILER=0", env={"LOCKSTEP_COMPILER": "0"})
        self.lockstep("explain", case, *on(86), "--ptx", says=".target sm_86")
        self.lockstep("explain", case, "--source", says="__global__")
        self.lockstep("explain", case, "--dot", says="digraph")

    def test_lists_put_the_name_first(self):
        for what, name in [
            ("backends", "cuda"),
            ("devices", "virtual:sm_75"),
            ("flags", "device_loops_min_sm"),
            ("faults", "corrupt-cache"),
            ("defects", "extra-trip"),
            ("operators", "DoWhile"),
        ]:
            lines = self.lockstep("list", what).stdout.splitlines()
            self.assertIn(name, [line.split()[0] for line in lines])
        self.lockstep("list", "cases", says="halve_until_small")


class Matrix(Base):
    def test_the_full_level_covers_flags_whose_plans_other_cells_share(self):
        words = [*on(90), "--fault", "none", "--matrix", "full"]
        report = self.check(example("classifier_head"), self.write("small.json", DOUBLE), *words)
        cells = {row["name"]: row["cells"] for row in report["coverage"]}
        self.assertGreater(cells["compiler=false"], 0)
        self.assertGreater(cells["require_full_compilation=true"], 0)

    def test_one_case_meets_every_fault_on_every_device_and_each_fires(self):
        report = self.check(example("halve_until_small"))
        faults = [line.split()[0] for line in self.lockstep("list", "faults").stdout.splitlines()]
        rows = report["results"]
        self.assertEqual({row["fault"] for row in rows if row.get("fault_fired")}, set(faults))
        wanted = {(f"virtual:sm_{sm}", fault) for sm in SMS for fault in faults}
        self.assertLessEqual(wanted, {(row["device"], row["fault"]) for row in rows})

    def test_verdicts_depend_neither_on_jobs_nor_on_dedup(self):
        cases = [self.write("double.json", DOUBLE), self.write("wrong.json", WRONG)]
        words = [*cases, *CPU, *on(80), *on(90), "--fault=none", "--fault=launch-failure"]
        usual = self.check(*words, "-j1", status=1)
        self.assertTrue(any("same_as" in row for row in usual["results"]))
        self.assertEqual(verdicts(self.check(*words, "-j5", status=1)), verdicts(usual))
        every = self.check(*words, "--no-dedup", status=1)
        self.assertFalse(any("same_as" in row for row in every["results"]))
        self.assertEqual(verdicts(every), verdicts(usual))

    def test_full_rows_stand_for_just_the_cells_that_no_dedup_runs(self):
        free = {"graph", "fuse", "device_loops", "host_ops", "tf32"}
        words = [example("halve_until_small"), *on(80), *on(90), "--matrix=full"]
        words += ["--fault=none", "--fault=driver-too-old", "--fault=instantiate-failure"]
        for name, value in self.check(words[0], *on(90), *DEFAULTS)["results"][0]["flags"].items():
            if name not in free:
                words.append(f"--flag={name}={str(value).lower()}")
        classes = self.check(*words)["results"]
        cells = self.check(*words, "--no-dedup")["results"]
        self.assertLess(len(classes), len(cells))
        self.assertEqual(sum(row["cells"] for row in classes), len(cells))

        def holds(text, cell):
            values = {name: json.dumps(value).strip('"') for name, value in cell["flags"].items()}
            values["device"] = cell["device"]
            terms = (term.split("=") for term in text.split())
            return all(values[name] in allowed.split("|") for name, allowed in terms)

        for cell in cells:
            (row,) = [
                row
                for row in classes
                if row["fault"] == cell["fault"] and any(holds(s, cell) for s in row["stands_for"])
            ]
            for key in ["verdict", "fault_fired", "counters"]:
                self.assertEqual(row.get(key), cell.get(key), cell["repro"])

    def test_a_damaged_cache_is_a_private_copy(self):
        env = {"LOCKSTEP_CACHE_DIR": str(self.folder / "cache")}
        words = [self.write("double.json", DOUBLE), *on(90), *DEFAULTS]
        self.check(*words, env=env)
        files = [path for path in (self.folder / "cache").rglob("*") if path.is_file()]
        before = [path.read_bytes() for path in files]
        (row,) = self.check(*words, "--fault", "corrupt-cache", env=env)["results"]
        self.assertTrue(row["fault_fired"] and files)
        self.assertEqual([path.read_bytes() for path in files], before)

    def test_ctrl_c_leaves_a_partial_report_and_no_process(self):
        process = self.start_endless("check", "--json", "report.json")
        process.send_signal(signal.SIGINT)
        self.assertEqual(process.wait(), 130)
        self.assertEqual(processes_mentioning(str(self.folder)), [])
        report = json.loads((self.folder / "report.json").read_text())
        self.assertTrue(report["interrupted"])
        self.assertEqual({row["case"] for row in report["results"]}, {"a"})

    def test_workers_die_with_a_killed_program(self):
        process = self.start_endless("check")
        process.kill()
        process.wait()
        while processes_mentioning(str(self.folder)):
            time.sleep(0.01)
        self.assertFalse((self.folder / "report.json").exists())


class Gates(Base):
    def test_junit_and_markdown_keep_names_as_text(self):
        self.write("cases/<a&b>.json", WRONG)
        self.write("cases/ok.json", DOUBLE)
        self.write("cases/random.json", OUT_OF_SCOPE)
        self.check("cases", *CPU, *DEFAULTS, "--junit=j.xml", "--markdown=m.md", status=1)
        root = ElementTree.parse(self.folder / "j.xml").getroot()
        self.assertEqual([root.get(key) for key in ["tests", "failures", "skipped"]], list("311"))
        self.assertEqual(root.find(".//testcase[failure]").get("name"), "<a&b> cpu")
        self.assertIn("&lt;a&amp;b&gt; cpu", (self.folder / "m.md").read_text())

    def test_a_baseline_fails_only_on_change(self):
        self.write("cases/known.json", WRONG)
        self.write("cases/ok.json", DOUBLE)
        words = ["check", "cases", *CPU]
        self.lockstep(*words, "--json=before.json", "--write-baseline=known.txt", status=1)
        for baseline in ["--baseline=before.json", "--baseline=known.txt"]:
            self.write("cases/known.json", WRONG)
            self.write("cases/ok.json", DOUBLE)
            self.lockstep(*words, baseline, says="NO NEW FAILURES")
            self.write("cases/known.json", DOUBLE)
            self.lockstep(*words, baseline, says="now passes: known")
            for worse in [WRONG, OUT_OF_SCOPE]:
                self.write("cases/ok.json", worse)
                self.lockstep(*words, baseline, status=1, says=": ok cpu")
        (self.folder / "cases/ok.json").unlink()
        self.lockstep(*words, "--baseline=before.json", status=1, says="vanished: ok")
        self.lockstep(*words, "--baseline=known.txt", "--write-baseline=known.txt")
        self.assertNotIn("known", (self.folder / "known.txt").read_text())

    def test_merged_shards_are_the_whole_run(self):
        for count in [2, 10]:
            for i in range(count):
                self.write(f"cases/{i}.json", DOUBLE)
            words = ["cases", "--backend=reference", *CPU, *on(90)]
            whole = self.check(*words)
            parts = [f"{i}.out" for i in (3, 1, 2)]
            for part in parts:
                self.lockstep("check", *words, f"--shard={part[0]}/3", "--json", part)
            merged = json.loads(self.lockstep("merge", *parts, "--json=-").stdout)
            self.assertEqual(verdicts(merged), verdicts(whole))
            self.assertEqual(merged["coverage"], whole["coverage"])
        self.lockstep("merge", *parts[:2], status=2, says="shard 2/3 is missing")
        self.lockstep("merge", *parts, parts[0], status=2, says="doubled")
        self.write("cases/0.json", {**DOUBLE, "doc": "edited"})
        self.lockstep("check", *words, "--shard=3/3", "--json", parts[0])
        self.lockstep("merge", *parts, status=2, says="mismatched")

    def test_a_bundle_replays_anywhere(self):
        case = shutil.copy(example("halve_until_small"), self.folder)
        words = [case, *on(90), *DEFAULTS, "--defect=extra-trip", "--bundle=bundles"]
        (row,) = self.check(*words, status=1)["results"]
        os.remove(case)
        bundle = Path(shutil.move(self.folder / row["bundle"], self.folder / "moved"))
        self.assertIn(".target sm_90", (bundle / "kernels.ptx").read_text())
        self.assertIn("__global__", (bundle / "kernels.cu").read_text())
        trips = [np.load(bundle / f"run-1/{kind}/trips.npy") for kind in ["expected", "actual"]]
        self.assertEqual(trips, [4, 5])
        replayed = json.loads(self.lockstep("replay", bundle, "--json=-", status=1).stdout)
        self.assertEqual(replayed["results"][0]["message"], row["message"])


class Certificates(Base):
    def certify(self, *words, **expected):
        self.lockstep("certify", "cases", "--list=list.txt", "--out=out", *words, **expected)
        return (self.folder / "out/certificate.md").read_text()

    def test_a_virtual_device_is_marked_and_a_defect_denies_it(self):
        self.write("list.txt", "version 7\nloop\n")
        self.write("cases/loop.json", example("halve_until_small").read_text())
        self.assertIn("NOT HARDWARE: passed", self.certify(*on(90)).splitlines()[0])
        self.lockstep("verify", "out", says=["NOT HARDWARE", "does not prove", "No signature"])
        subprocess.run(
            ["sha256sum", "--quiet", "-c", "SHA256SUMS"], cwd=self.folder / "out", check=True
        )
        self.assertIn("fail: loop", self.certify(*on(90), "--defect=extra-trip", status=1))
        self.lockstep("verify", "out", status=1, says="DENIED")

    @unittest.skipIf(Path("/dev/nvidiactl").exists(), "NVIDIA's driver is here")
    def test_a_library_that_imitates_the_driver_is_not_hardware(self):
        source = """
            #include <string.h>
            int cuInit(int flags) { return 0; }
            int cuDriverGetVersion(int* version) { *version = 13000; return 0; }
            int cuDeviceGetCount(int* count) { *count = 1; return 0; }
            int cuDeviceGet(int* device, int ordinal) { return 0; }
            int cuDeviceGetName(char* name, int size, int d) { strcpy(name, "H100"); return 0; }
            int cuDeviceGetAttribute(int* value, int a, int d) { *value = 9 * (a == 75); return 0; }
        """
        library = self.folder / "libcuda.so.1"
        command = ["cc", "-shared", "-fPIC", self.write("driver.c", source), "-o", library]
        subprocess.run(command, check=True)
        env = {"LD_LIBRARY_PATH": f"{self.folder}:{os.environ.get('LD_LIBRARY_PATH', '')}"}
        self.lockstep("list", "devices", env=env, says="H100, sm_90, imitated")
        self.write("list.txt", "version 1\nok\n")
        self.write("cases/ok.json", DOUBLE)
        for device in ["gpu:0", "gpu:0:sm_80"]:
            certificate = self.certify("--device", device, env=env, status=1)
            self.assertIn("IMITATED DRIVER", certificate.splitlines()[0])

    def test_missing_and_unsupported_cases_deny_it_and_waivers_show(self):
        self.write("list.txt", "version 1\nok\nrandom\n")
        self.write("cases/ok.json", DOUBLE)
        self.certify(*CPU, status=1, says="missing: random")
        self.write("cases/random.json", OUT_OF_SCOPE)
        self.certify(*CPU, status=1, says="unsupported: random")
        self.write("waivers.txt", "random\n")
        self.certify(*CPU, "--waivers=waivers.txt", status=2, says="reason")
        self.write("waivers.txt", "random # no generator yet\n")
        self.assertIn("no generator yet", self.certify(*CPU, "--waivers=waivers.txt"))

    def test_verify_notices_any_change(self):
        for name in ["ours", "theirs"]:
            for command in [
                f"genpkey -algorithm ed25519 -out {name}.key",
                f"pkey -in {name}.key -pubout -out {name}.pub",
            ]:
                subprocess.run(["openssl", *command.split()], cwd=self.folder, check=True)
        self.write("list.txt", "version 1\nok\n")
        self.write("cases/ok.json", DOUBLE)
        self.certify(*CPU, "--key=ours.key")
        self.lockstep("verify", "out", "--key=ours.pub", says="holder of the key")
        self.lockstep("verify", "out", "--key=theirs.pub", status=1, says="signature")
        for path in list((self.folder / "out").iterdir()):
            original = path.read_bytes()
            path.write_bytes(original + b" ")
            self.lockstep("verify", "out", "--key=ours.pub", status=1, says="NOT VALID")
            path.unlink()
            self.lockstep("verify", "out", "--key=ours.pub", status=1, says="is missing")
            path.write_bytes(original)
        self.write("out/must-pass.txt", "version 1\nok\nnever_run\n")
        subprocess.run(
            "sha256sum *.* > SHA256SUMS", shell=True, cwd=self.folder / "out", check=True
        )
        self.lockstep("verify", "out", status=1, says="does not follow")

    def test_an_interrupted_run_resumes(self):
        self.write("list.txt", "version 1\na\nz\n")
        process = self.start_endless("certify", "--list=list.txt", "--out=out")
        process.send_signal(signal.SIGINT)
        self.assertEqual(process.wait(), 130)
        self.lockstep("verify", "out", status=1, says="interrupted")
        says = ["resuming after 1 case", "timeout: z"]
        self.assertNotIn("missing", self.certify(*CPU, "--max-trips=9", status=1, says=says))


class Suite(Base):
    level = "pairwise"

    def test_it_is_green_and_reaches_every_route_and_fault(self):
        report = self.check("--matrix", self.level)
        required = [row for row in report["coverage"] if row.get("required")]
        self.assertGreater(len(required), 20)
        self.assertTrue(all(row["cells"] > 0 for row in required))
        self.assertLess(report["summary"]["inconclusive"], len(report["results"]) / 100)


class FullSuite(Suite):
    level = "full"


if __name__ == "__main__":
    unittest.main()
