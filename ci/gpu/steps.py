"""What each step runs. A rehearsal differs only in what `Target` says."""

import json
import re
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from bundle import output_of
from jobs import FAILED, PASSED, SKIPPED, Command, Job, Outcome

SMS = (75, 80, 86, 89, 90, 100, 120)
SHARDS = 4
# Conditional nodes are watched by memcheck. The other tools get the same kernels from a host loop.
SANITIZER_RUNS = {
    "memcheck": ("--tool memcheck", "device_loops=true"),
    "memcheck-resident": ("--tool memcheck", "resident_loops=true"),
    "racecheck": ("--tool racecheck", "device_loops=false"),
    "racecheck-resident": ("--tool racecheck", "resident_loops=true"),
    "synccheck": ("--tool synccheck", "device_loops=false"),
    # One copy brings back all the small outputs, and with them the padding in between.
    "initcheck": ("--tool initcheck --check-api-memory-access no", "device_loops=false"),
}


@dataclass(frozen=True)
class Target:
    root: Path
    out: Path
    rehearsal: bool
    sm: int
    key: Path | None = None

    @property
    def lockstep(self) -> Path:
        return self.root / "bin/lockstep"

    @property
    def suite(self) -> Path:
        return self.root / "share/lockstep/cases"

    @property
    def lower_sms(self) -> list[int]:
        return [sm for sm in SMS if sm < self.sm]

    def device(self, sm: int | None = None) -> str:
        if self.rehearsal:
            return f"virtual:sm_{sm or self.sm}"
        return f"gpu:0:sm_{sm}" if sm else "gpu:0"

    def cases(self, *folders: str) -> list[Path]:
        """With no folder, the whole suite."""
        return [self.suite / name for name in (["examples"] if self.rehearsal else folders or [""])]


def check_job(target: Target, step: str, name: str, options: Command, fault: str = "none") -> Job:
    def review(_log: str) -> Outcome:
        report = json.loads((target.out / step / f"{name}.json").read_text(encoding="utf-8"))
        tally = ", ".join(f"{count} {word}" for word, count in report["summary"].items() if count)
        if fault == "none":
            return Outcome(PASSED, tally)
        fired = sum(bool(row.get("fault_fired")) for row in report["results"])
        return Outcome(PASSED if fired else FAILED, f"{tally}; the fault fired in {fired}")

    command = [target.lockstep, "check", *options, "--backend", "cuda", "--fault", fault]
    # The cell's limit is well inside the step's, so that a hang is reported with its case.
    command += ["--timeout", "120", "--json", f"{name}.json", "--bundle", f"{name}-failures"]
    return Job(name, [command], review)


def suite(target: Target) -> list[Job]:
    options: Command = [*target.cases(), "--device", target.device()]
    return [
        check_job(target, "suite", f"shard-{shard}", [*options, "--shard", f"{shard}/{SHARDS}"])
        for shard in range(1, SHARDS + 1)
    ]


def lower_sms(target: Target) -> list[Job]:
    return [
        check_job(target, "lower-sms", f"sm_{sm}", [*target.cases(), "--device", target.device(sm)])
        for sm in target.lower_sms
    ]


def faults(target: Target) -> list[Job]:
    """As itself and as the next lower SM. `certify` strikes the rest of the suite."""
    options: list[str | Path] = [*target.cases("examples")]
    for sm in [None, *target.lower_sms[-1:]]:
        options += ["--device", target.device(sm)]
    listing = output_of(target.lockstep, "list", "faults")
    names = [line.split()[0] for line in listing.splitlines()]
    return [check_job(target, "faults", name, options, name) for name in names]


def sanitizer(target: Target) -> list[Job]:
    """Under the benchmark program, which runs and judges every case in one process."""
    sample = target.cases("examples", "data-dependent", "products", "reductions", "workloads")
    program: Command = [target.root / "bin/lockstep_benchmark", *sample, "--benchmark_min_time=0"]
    watcher: Command
    if target.rehearsal:
        watcher, clean = (
            [target.lockstep, "exec", "--device", target.device(), "--"],
            "ran on virtual",
        )
    else:
        # The executor learns some things from calls that fail, and checks every call itself.
        watcher = ["compute-sanitizer", "--error-exitcode", "1", "--report-api-errors", "no"]
        clean = "SUMMARY: 0 "

    def review(log: str) -> Outcome:
        return Outcome(PASSED) if clean in log else Outcome(FAILED, "no clean summary")

    jobs = []
    for name, (tool, flag) in SANITIZER_RUNS.items():
        command = [*watcher, *([] if target.rehearsal else tool.split()), *program]
        jobs.append(
            Job(name, [[*command, "--backend=cuda", "--on-device", "--flag", flag]], review)
        )
    return jobs


def driver_rules(target: Target) -> list[Job]:
    """A process for each test, since an error on a real driver can outlast the test."""

    def review(log: str) -> Outcome:
        if "[  PASSED  ] 1 test" in log:
            return Outcome(PASSED)
        return Outcome(SKIPPED) if "[  SKIPPED ] 1 test" in log else Outcome(FAILED, "did not run")

    jobs, environment = [], {"LOCKSTEP_TEST_DEVICE": target.device()}
    for program in target.root / "bin/virtual_gpu_test", target.root / "bin/faults_test":
        listing = output_of(program, "--gtest_list_tests")
        for group, tests in re.findall(r"^(\S+\.).*\n((?:  .*\n)+)", listing, re.MULTILINE):
            for name in (group + line.split()[0] for line in tests.splitlines()):
                command: Command = [program, f"--gtest_filter={name}"]
                jobs.append(Job(name.replace("/", "-"), [command], review, environment))
    return jobs


def last_line(log: str) -> Outcome:
    return Outcome(PASSED, log.splitlines()[-1])


def real_and_virtual(target: Target) -> list[Job]:
    model = f"virtual:sm_{target.lower_sms[0] if target.rehearsal else target.sm}"
    script = target.root / "ci/gpu/compare_devices.py"
    command: Command = [sys.executable, "-B", script, target.lockstep, target.device(), model]
    folders = sorted(path.name for path in target.suite.iterdir() if path.is_dir())
    return [Job(path.name, [[*command, path]], last_line) for path in target.cases(*folders)]


def certify(target: Target) -> list[Job]:
    command: list[str | Path] = [target.lockstep, "certify", "--device", target.device()]
    command += ["--out", "certificate"]
    if target.key:
        command += ["--key", target.key]
    if target.rehearsal:
        names = [f"examples/{path.stem}" for path in sorted(target.cases()[0].glob("*.json"))]
        short_list = target.out / "rehearsal-list.txt"
        short_list.write_text("\n".join(["version rehearsal", *names, ""]))
        command += ["--list", short_list]

    def review(_log: str) -> Outcome:
        certificate = target.out / "certify/certificate/certificate.md"
        return Outcome(PASSED, certificate.read_text(encoding="utf-8").splitlines()[0].strip("# "))

    return [Job("certify", [command, [target.lockstep, "verify", "certificate"]], review)]


def benchmarks(group: str, target: Target) -> list[Job]:
    command: Command = [sys.executable, "-B", target.root / "benchmarks/gpu_peers.py"]
    options: Command = ["--program", target.root / "bin/lockstep_benchmark", "--out", target.out]
    rehearse: Command = ["--rehearse"] if target.rehearsal else []
    return [Job(group, [[*command, *options, "--group", group, *rehearse]])]


STEPS: dict[str, Callable[[Target], list[Job]]] = {
    "suite": suite,
    "lower-sms": lower_sms,
    "faults": faults,
    "sanitizer": sanitizer,
    "driver-rules": driver_rules,
    "real-and-virtual": real_and_virtual,
    "certify": certify,
    **{group: partial(benchmarks, group) for group in ("loops", "kernels", "ceilings")},
}
