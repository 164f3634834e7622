"""Runs each case's first run on two devices, and prints where their outputs differ.

Approximate instructions and the order of atomics may differ, so a difference fails only where
the oracle rejects either side.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from bundle import output_of

IDENTICAL, ALLOWED, WRONG = "identical", "different within the oracle's bounds", "WRONG"
run = partial(subprocess.run, capture_output=True, text=True, check=False)


def elements(data: object) -> list[object]:
    return [one for part in data for one in elements(part)] if isinstance(data, list) else [data]


def differences(first: str, second: str) -> list[str]:
    """Takes what `lockstep run` printed. Numbers stay text, which tells -0 from 0."""
    ours, theirs = (json.loads(text, parse_float=str, parse_int=str) for text in (first, second))
    found = []
    for name, tensor in ours.items():
        if tensor["type"] != theirs[name]["type"]:
            found.append(f"{name} is {tensor['type']} and {theirs[name]['type']}")
        elif tensor != theirs[name]:
            pairs = zip(elements(tensor["data"]), elements(theirs[name]["data"]), strict=False)
            unlike = [f"{a} and {b}" for a, b in pairs if a != b]
            found.append(
                f"{len(unlike)} of {name}, {tensor['type']}, as in {', '.join(unlike[:2])}"
            )
    return found


def compare(lockstep: Path, devices: list[str], case: str) -> tuple[str, list[str]]:
    with tempfile.TemporaryDirectory() as scratch:
        printed = []
        for device in devices:
            ran = run([lockstep, "run", case, "--device", device, "--save", f"{scratch}/{device}"])
            if ran.returncode != 0:
                return WRONG, [f"{device}: {ran.stderr}"]
            printed.append(ran.stdout)
        if not (found := differences(*printed)):
            return IDENTICAL, []
        for device in devices:
            judged = run([lockstep, "compare", case, f"{scratch}/{device}"])
            if judged.returncode != 0:
                return WRONG, [*found, f"{device}: {judged.stdout}{judged.stderr}"]
        return ALLOWED, found


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("lockstep", type=Path)
    parser.add_argument("devices", nargs=2)
    parser.add_argument("folder", type=Path, help="of JSON cases")
    options = parser.parse_args()
    cases = []
    for line in output_of(options.lockstep, "list", "cases", options.folder).splitlines():
        stem, at, member = line.split("  ")[0].partition("@")
        cases.append(f"{options.folder / stem}.json{at}{member}")
    tally: Counter[str] = Counter()
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        results = pool.map(partial(compare, options.lockstep, options.devices), cases)
        for case, (verdict, notes) in zip(cases, results, strict=True):
            tally[verdict] += 1
            print(f"{Path(case).name}: {verdict}", *notes, sep="\n  ", flush=True)
    counts = ", ".join(f"{count} {verdict}" for verdict, count in tally.items())
    print(f"{' against '.join(options.devices)}: {counts}")
    return 1 if tally[WRONG] or not tally else 0


if __name__ == "__main__":
    sys.exit(main())
