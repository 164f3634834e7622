"""Runs `lockstep check`, which the variable LOCKSTEP names, and reads its report."""

import json
import os
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple


class Result(NamedTuple):
    verdict: str
    message: str


def check_all(folder: Path, backend: str, *options: str) -> dict[str, dict[str, Result]]:
    """The result of each case under `folder` in one cell, by backend and by the case's name."""
    with tempfile.TemporaryDirectory() as scratch:
        report = Path(scratch) / "report.json"
        command = [os.environ["LOCKSTEP"], "check", str(folder), "--matrix", "defaults"]
        command += ["--backend", backend, "--json", str(report), *options]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        if done.returncode not in (0, 1):
            raise RuntimeError(f"check ended with status {done.returncode}:\n{done.stderr}")
        cells = json.loads(report.read_text())["results"]
    results: dict[str, dict[str, Result]] = {}
    for cell in cells:
        result = Result(cell["verdict"], cell["message"])
        results.setdefault(cell["backend"], {})[cell["case"]] = result
    return results


def check(folder: Path, backend: str, *options: str) -> dict[str, Result]:
    return check_all(folder, backend, *options)[backend]


def having(results: dict[str, Result], *verdicts: str) -> dict[str, str]:
    """The messages of the cases with any of these verdicts."""
    return {name: each.message for name, each in results.items() if each.verdict in verdicts}
