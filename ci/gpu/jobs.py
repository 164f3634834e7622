"""Runs the jobs of a step against a deadline, and keeps their outcomes in a folder."""

import json
import os
import shlex
import signal
import subprocess
import tarfile
import time
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path

PASSED, SKIPPED, FAILED, UNFINISHED = "passed", "skipped", "FAILED", "UNFINISHED"
GRACE_SECONDS = 15
Command = Sequence[str | Path]


@dataclass(frozen=True)
class Outcome:
    verdict: str
    detail: str = ""


NOT_STARTED = Outcome(UNFINISHED, "not started")


@dataclass(frozen=True)
class Job:
    name: str
    # Run in order in the step's folder, until one fails.
    commands: Sequence[Command]
    # Asked once all have ended with status 0, which does not show that they checked anything.
    review: Callable[[str], Outcome] = lambda _log: Outcome(PASSED)
    environment: dict[str, str] = field(default_factory=dict)


def stop(process: subprocess.Popen[bytes]) -> None:
    """Lockstep writes a partial report on SIGTERM, so its workers must outlive that."""
    process.terminate()
    with suppress(subprocess.TimeoutExpired):
        process.wait(GRACE_SECONDS)
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)


def run_job(job: Job, folder: Path, deadline: float) -> Outcome:
    log = folder / f"{job.name}.log"
    with log.open("w", encoding="utf-8") as output:
        for command in job.commands:
            print("$", shlex.join(map(str, command)), file=output, flush=True)
            process = subprocess.Popen(
                command,
                cwd=folder,
                env=os.environ | job.environment,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
            try:
                if (status := process.wait(deadline - time.monotonic())) != 0:
                    return Outcome(FAILED, f"status {status}")
            except subprocess.TimeoutExpired:
                return Outcome(UNFINISHED, "out of time")
            finally:
                if process.returncode is None:
                    stop(process)
    return job.review(log.read_text(encoding="utf-8", errors="replace"))


def verdict_of(outcomes: Iterable[Outcome]) -> str:
    verdicts = {outcome.verdict for outcome in outcomes}
    return next((one for one in (FAILED, UNFINISHED, PASSED) if one in verdicts), SKIPPED)


class Record:
    """The results folder of one bundle on one device. A later run adds to it."""

    def __init__(self, folder: Path, heading: list[str], all_steps: list[str]) -> None:
        self.folder, self.heading, self.all_steps = folder, heading, all_steps
        self.archive = folder.with_name(f"{folder.name}.tar.gz")
        self.file = folder / "summary.json"
        self.steps: dict[str, dict[str, Outcome]] = {}
        self.seconds: dict[str, float] = {}
        if folder.exists() and any(folder.iterdir()):
            self.load()
        folder.mkdir(parents=True, exist_ok=True)
        self.save()

    def load(self) -> None:
        saved = json.loads(self.file.read_text()) if self.file.exists() else {}
        if saved.get("heading") != self.heading:
            raise RuntimeError(
                f"{self.folder} holds something other than this bundle's results on this device: "
                "name another folder with --out"
            )
        self.seconds = saved["seconds"]
        for step, jobs in saved["steps"].items():
            self.steps[step] = {name: Outcome(**fields) for name, fields in jobs.items()}

    def save(self) -> None:
        saved = {"heading": self.heading, "steps": self.steps, "seconds": self.seconds}
        partial = self.file.with_suffix(".partial")
        partial.write_text(json.dumps(saved, default=asdict, indent=1))
        partial.replace(self.file)

    def run_step(self, step: str, make_jobs: Callable[[], list[Job]], seconds: float) -> None:
        start = time.monotonic()
        try:
            jobs = make_jobs()
        except (OSError, subprocess.SubprocessError) as error:
            self.steps[step] = {"setup": Outcome(FAILED, str(error))}
            return
        earlier = self.steps.get(step, {})
        outcomes = self.steps[step] = {job.name: earlier.get(job.name, NOT_STARTED) for job in jobs}
        folder = self.folder / step
        folder.mkdir(exist_ok=True)
        # Those never started go first, so that one which hangs cannot block the rest for good.
        for job in sorted(jobs, key=lambda job: outcomes[job.name] != NOT_STARTED):
            if (
                outcomes[job.name].verdict in (PASSED, SKIPPED)
                or time.monotonic() > start + seconds
            ):
                continue
            try:
                outcomes[job.name] = run_job(job, folder, start + seconds)
            except OSError as error:
                outcomes[job.name] = Outcome(FAILED, str(error))
            print(f"{step}/{job.name}: {outcomes[job.name].verdict}", flush=True)
            self.save()
        self.seconds[step] = self.seconds.get(step, 0) + time.monotonic() - start

    def verdict(self, step: str) -> str:
        return verdict_of(self.steps[step].values()) if step in self.steps else "not run"

    def summary(self) -> str:
        lines = ["| Step | Outcome | Jobs | Seconds |", "|---|---|---|--:|"]
        details = []
        for step in self.all_steps:
            jobs = self.steps.get(step, {})
            counts = Counter(outcome.verdict for outcome in jobs.values())
            tally = ", ".join(f"{count} {verdict}" for verdict, count in counts.items())
            lines += [
                f"| {step} | {self.verdict(step)} | {tally} | {self.seconds.get(step, 0):.0f} |"
            ]
            for name, outcome in jobs.items():
                if outcome.detail:
                    details.append(f"- `{step}/{name}.log`: {outcome.verdict}; {outcome.detail}")
        parts = [*self.heading, "\n".join(lines), "\n".join(details)]
        parts += [page.read_text(encoding="utf-8") for page in self.folder.glob("benchmarks.md")]
        return "\n\n".join(filter(None, parts)) + "\n"

    def pack(self) -> None:
        self.save()
        (self.folder / "summary.md").write_text(self.summary(), encoding="utf-8")
        partial = self.archive.with_suffix(".partial")
        with tarfile.open(partial, "w:gz", compresslevel=6) as packed:
            packed.add(self.folder, self.folder.name)
        partial.replace(self.archive)
