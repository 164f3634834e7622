"""Makes a bundle, and from that bundle checks and times Lockstep on a GPU."""

import argparse
import os
import re
import signal
import subprocess
import sys
from functools import partial
from pathlib import Path

from bundle import NAME, STAMP, build, make_bundle, output_of
from jobs import PASSED, SKIPPED, Record
from steps import STEPS, Target

ROOT = Path(__file__).resolve().parents[2]
# With the time that a job gets to stop, and the packing, a step stays under 8 minutes.
STEP_SECONDS = 450
REHEARSAL_SM = 90


def find_gpu() -> tuple[str, int]:
    listing = output_of(ROOT / "bin/lockstep", "list", "devices")
    gpu = re.search(r"^gpu:0 +(.*, sm_(\d+))$", listing, re.MULTILINE)
    # The virtual GPU can be installed under the driver's name.
    if gpu is None or "Lockstep" in gpu[1]:
        raise RuntimeError("there is no real GPU here; `ci/hardware rehearse` needs none")
    return gpu[1], int(gpu[2])


def describe_machine(file: Path) -> None:
    commands = "date -u; uname -srm; nproc; free -g; nvidia-smi; compute-sanitizer --version"
    with file.open("a") as output:
        subprocess.run(["sh", "-xc", commands], stdout=output, stderr=output, check=False)


def run_steps(options: argparse.Namespace) -> int:
    if unknown := [step for step in options.steps if step not in STEPS]:
        raise RuntimeError(f"unknown step '{unknown[0]}'; the steps are {', '.join(STEPS)}")
    if not (ROOT / STAMP).exists():
        raise RuntimeError("this runs from a bundle: make one with `ci/hardware bundle`")
    if not options.seconds > 0:
        raise RuntimeError("--seconds must be positive")
    os.environ["PATH"] += f":{os.environ.get('CUDA_HOME', '/usr/local/cuda')}/bin"
    rehearsal = options.command == "rehearse"
    if rehearsal:
        title, sm = "REHEARSAL, NOT HARDWARE: a virtual GPU and a few cases", REHEARSAL_SM
    else:
        model, sm = find_gpu()
        title = f"Lockstep on {model}"
    out = (options.out or Path("rehearsal" if rehearsal else "results")).resolve()
    target = Target(ROOT, out, rehearsal, sm, options.key and options.key.resolve(strict=True))
    heading = [f"# {title}", f"Bundle: {(ROOT / STAMP).read_text().strip()}."]
    record = Record(out, heading, list(STEPS))
    describe_machine(out / "machine.txt")
    chosen = options.steps or list(STEPS)
    for step in chosen:
        try:
            record.run_step(step, partial(STEPS[step], target), options.seconds)
        finally:
            record.pack()
    print(f"\n{record.summary()}\nWrote {record.archive}")
    verdicts = {record.verdict(step) for step in chosen}
    return 0 if verdicts - {SKIPPED} == {PASSED} else 1


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="ci/hardware", description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    bundle = commands.add_parser("bundle", help="build and pack what a GPU machine needs")
    bundle.add_argument("--build", type=Path, help="take the programs from here; build nothing")
    bundle.add_argument("--out", type=Path, help=f"by default {NAME}.tar.gz in the build folder")
    for name, summary in ("run", "on gpu:0"), ("rehearse", "on a virtual GPU, with a few cases"):
        steps = commands.add_parser(name, help=f"run the steps {summary}")
        steps.add_argument("steps", nargs="*", metavar="STEP", help=f"of {', '.join(STEPS)}")
        steps.add_argument("--out", type=Path, help="the results folder; packed as OUT.tar.gz")
        steps.add_argument("--seconds", type=float, default=STEP_SECONDS, help="a step's limit")
        steps.add_argument("--key", type=Path, help="sign the certificate with this PEM key")
    return parser.parse_args()


def main() -> int:
    options = parse_options()
    # As on Ctrl-C, stop the job and pack what there is.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        if options.command != "bundle":
            return run_steps(options)
        folder = options.build or build(ROOT)
        make_bundle(ROOT, folder, options.out or folder / f"{NAME}.tar.gz")
        return 0
    except (OSError, RuntimeError, subprocess.CalledProcessError) as error:
        print(f"ci/hardware: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130


if __name__ == "__main__":
    sys.exit(main())
