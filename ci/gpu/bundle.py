"""Packs all that a GPU machine needs into one archive, which works from any folder."""

import hashlib
import re
import shutil
import subprocess
import tarfile
import tempfile
from pathlib import Path

NAME = "lockstep-hardware"
STAMP = "BUNDLE"
SIZE_LIMIT = 50_000_000
PROGRAMS = ("lockstep", "lockstep_benchmark", "virtual_gpu_test", "faults_test")
DRIVERS = ("liblockstep_fault_layer.so", "liblockstep_virtual_driver.so")
SOURCES = {
    "cases": "share/lockstep/cases",
    "benchmarks": "benchmarks",
    "ci/gpu": "ci/gpu",
    "ci/hardware": "ci/hardware",
    "docs/hardware.md": "README.md",
    "LICENSE": "LICENSE",
}
# NVIDIA's libraries load into the same process, and need the machine's own copies of these.
SYSTEM_LIBRARY = re.compile(r"lib(c|m|mvec|dl|rt|pthread|gcc_s|stdc\+\+)\.so")
# In each file, and not in LD_LIBRARY_PATH, which would reach Python too. The last is for cuBLAS.
SEARCH_PATH = "$ORIGIN/../lib/lockstep:$ORIGIN/../lockstep:/usr/local/cuda/lib64"


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout


def build(root: Path) -> Path:
    subprocess.run(["cmake", "--preset", "bench", "--log-level=WARNING"], cwd=root, check=True)
    subprocess.run(["cmake", "--build", "build", "--target", *PROGRAMS], cwd=root, check=True)
    return root / "build"


def needed_libraries(binary: Path) -> dict[str, Path]:
    found = re.findall(
        r"^\s*(\S+) => (.*?)(?: \(0x\w+\))?$", output_of("ldd", binary), re.MULTILINE
    )
    return {name: Path(path) for name, path in found if not SYSTEM_LIBRARY.match(name)}


def copy_binaries(build_folder: Path, stage: Path) -> None:
    own = [f"bin/{name}" for name in PROGRAMS] + [f"lib/lockstep/{name}" for name in DRIVERS]
    files = {name: (build_folder / name).resolve(strict=True) for name in own}
    for binary in list(files.values()):
        files |= {f"lib/lockstep/{name}": path for name, path in needed_libraries(binary).items()}
    for name, source in files.items():
        (stage / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(source, stage / name)
        output_of("patchelf", "--set-rpath", SEARCH_PATH, stage / name)


def stamp(root: Path, stage: Path) -> str:
    """Differs whenever a file does, so that results are never carried over to another build."""
    digest = hashlib.sha256()
    for path in sorted(filter(Path.is_file, stage.rglob("*"))):
        digest.update(path.read_bytes())
    describe = ["git", "describe", "--always", "--dirty"]
    commit = subprocess.run(describe, cwd=root, capture_output=True, text=True, check=False).stdout
    return f"commit {commit.strip() or 'unknown'}, files {digest.hexdigest()[:16]}"


def make_bundle(root: Path, build_folder: Path, archive: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        stage = Path(scratch) / NAME
        copy_binaries(build_folder, stage)
        unwanted = shutil.ignore_patterns("__pycache__", ".*", "*.cpp", "*.h", "*_test.py")
        for source, target in SOURCES.items():
            if (root / source).is_dir():
                shutil.copytree(root / source, stage / target, ignore=unwanted)
            else:
                shutil.copy(root / source, stage / target)
        (stage / STAMP).write_text(stamp(root, stage) + "\n")
        with tarfile.open(archive, "w:gz", compresslevel=6) as packed:
            packed.add(stage, NAME)
    size = archive.stat().st_size
    if size >= SIZE_LIMIT:
        archive.unlink()
        raise RuntimeError(f"the bundle takes {size:,} bytes, and the limit is {SIZE_LIMIT:,}")
    print(f"Wrote {archive}, {size / 1e6:.1f} MB.")
