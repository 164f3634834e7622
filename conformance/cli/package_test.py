"""Lockstep as its users get it: installed, packaged, fetched, and used as the guides say."""

import getpass
import json
import os
import re
import shutil
import socket
import subprocess
import sys
import time
import unittest
from pathlib import Path

from cli_test import CPU, DEFAULTS, DOUBLE, PROGRAM, WRONG, Base, on

SOURCE = Path(__file__).resolve().parents[2]
BUILD = PROGRAM.parent.parent
WITH_PROGRAM = {"PATH": f"{PROGRAM.parent}:{os.environ['PATH']}"}


def code_blocks(page, language):
    text = (SOURCE / "docs" / page).read_text()
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.MULTILINE | re.DOTALL)


class Shell(Base):
    def shell(self, *words, status=0, env=None):
        done = subprocess.run(
            list(map(str, words)),
            cwd=self.folder,
            env={**os.environ, **(env or {})},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        self.assertEqual(done.returncode, status, f"{words}\n{done.stdout}")
        return done.stdout

    def build_consumer(self, get_lockstep, *options):
        """Builds and tests a project made of the documentation's snippets."""
        self.write("app/main.cpp", code_blocks("library.md", "cpp")[0])
        self.write("app/cases/double.json", DOUBLE)
        shutil.copy(SOURCE / "executors/external/example/example_plugin.c", self.folder / "app")
        snippets = code_blocks("install.md", "cmake") + code_blocks("guide-gate.md", "cmake")
        lines = [
            "cmake_minimum_required(VERSION 3.22)",
            "project(consumer C CXX)",
            "add_executable(my_program main.cpp)",
            "add_library(my_backend MODULE example_plugin.c)",
            *(re.sub(r"find_package.*", get_lockstep or r"\g<0>", text) for text in snippets),
            "target_link_libraries(my_program PRIVATE lockstep::cuda lockstep::oracle)",
            "target_link_libraries(my_backend PRIVATE lockstep::plugin)",
        ]
        self.write("app/CMakeLists.txt", "\n".join(lines))
        self.shell("cmake", "-S", "app", "-B", "built", "-G", "Ninja", *options)
        self.shell("cmake", "--build", "built", "--parallel", os.cpu_count())
        self.assertIn("[2, 4, 6]", self.shell("built/my_program"))
        self.assertIn("backend.cases", self.shell("ctest", "--test-dir", "built"))
        self.write("app/cases/wrong.json", WRONG)
        self.shell("ctest", "--test-dir", "built", status=8)

    def check_with(self, program):
        self.assertIn("PASS", self.shell(program, "check", "--tag=examples", *on(90), *DEFAULTS))


class Guides(Shell):
    def follow(self, page):
        lines = [line for block in code_blocks(page, "sh") for line in block.splitlines()]
        self.assertGreater(len(lines), 3)
        for line in lines:
            status = 1 if line.endswith("# exits 1") else 0
            self.shell("bash", "-c", line, status=status, env=WITH_PROGRAM)

    def test_gate(self):
        self.follow("guide-gate.md")

    def test_certify(self):
        self.follow("guide-certify.md")

    def test_reproduce(self):
        self.follow("guide-reproduce.md")


class Installed(Shell):
    def test_it_can_be_moved_and_found_by_cmake(self):
        self.shell("cmake", "--install", BUILD, "--prefix", self.folder / "first")
        prefix = (self.folder / "first").rename(self.folder / "moved")
        self.check_with(prefix / "bin/lockstep")
        json.loads((prefix / "share/lockstep/program.schema.json").read_text())
        find = f"-DCMAKE_PREFIX_PATH={prefix}"
        self.build_consumer(None, find)
        self.shell("cmake", "-S", prefix / "share/lockstep/example-plugin", "-B", "plugin", find)
        self.shell("cmake", "--build", "plugin")

    def test_without_nvrtc_only_cuda_is_refused(self):
        case = self.write("double.json", DOUBLE)
        env = {"LOCKSTEP_NVRTC": str(self.folder / "absent.so")}
        self.lockstep("check", case, "--backend=reference", *CPU, env=env)
        for command in ["check", "run"]:
            self.lockstep(command, case, env=env, status=2, says=["NVRTC", "--backend cpu"])


class Packages(Shell):
    def test_the_archive_and_the_deb_run_where_they_are_unpacked(self):
        self.shell("cpack", "--config", BUILD / "CPackConfig.cmake", "-B", self.folder)
        (archive,), (deb,) = self.folder.glob("*.tar.gz"), self.folder.glob("*.deb")
        self.shell("tar", "xf", archive)
        self.check_with(next(self.folder.glob("lockstep-*/bin/lockstep")))
        self.assertIn("libprotobuf", self.shell("dpkg-deb", "--field", deb, "Depends"))
        self.shell("dpkg-deb", "--extract", deb, "root")
        self.check_with(self.folder / "root/usr/bin/lockstep")


class Fetched(Shell):
    def test_a_project_builds_it_from_a_git_url(self):
        commit = self.shell("git", "-C", SOURCE, "rev-parse", "HEAD").strip()
        fetch = f"""include(FetchContent)
            FetchContent_Declare(lockstep GIT_REPOSITORY "file://{SOURCE}" GIT_TAG {commit})
            FetchContent_MakeAvailable(lockstep)"""
        self.build_consumer(fetch)
        self.check_with(self.folder / "built/_deps/lockstep-build/bin/lockstep")


class Workflow(Shell):
    needs = ["actionlint"]

    def test_it_passes_actionlint(self):
        self.shell("actionlint", SOURCE / "ci/templates/github-gate.yml")


class Slurm(Shell):
    """A private one-node cluster, on the loopback address."""

    needs = ["munged", "slurmctld", "slurmd", "sbatch"]
    prefix = "slurm"

    def start(self, *words):
        daemon = subprocess.Popen(words, env={**os.environ, **self.env}, stderr=subprocess.DEVNULL)
        self.addCleanup(daemon.wait)
        self.addCleanup(daemon.terminate)

    def wait_until(self, is_ready):
        for _ in range(300):
            if is_ready():
                return
            time.sleep(0.1)
        self.fail("".join(log.read_text() for log in self.folder.glob("*.log")))

    def start_cluster(self):
        here, user, node = self.folder, getpass.getuser(), socket.gethostname().split(".")[0]
        with (
            socket.create_server(("127.0.0.1", 0)) as a,
            socket.create_server(("127.0.0.1", 0)) as b,
        ):
            ports = [free.getsockname()[1] for free in (a, b)]
        settings = f"""ClusterName=test SlurmctldHost={node}(127.0.0.1)
            SlurmctldPort={ports[0]} SlurmdPort={ports[1]} SlurmUser={user} SlurmdUser={user}
            CommunicationParameters=NoCtldInAddrAny,NoInAddrAny AuthInfo=socket={here}/munge
            StateSaveLocation={here}/state SlurmdSpoolDir={here}/spool
            SlurmctldPidFile={here}/ctld.pid SlurmdPidFile={here}/d.pid
            SlurmctldLogFile={here}/ctld.log SlurmdLogFile={here}/d.log
            ProctrackType=proctrack/pgid SchedulerParameters=batch_sched_delay=0""".split()
        settings += [
            f"NodeName={node} NodeAddr=127.0.0.1",
            "PartitionName=all Nodes=ALL Default=YES",
        ]
        self.env = {
            **WITH_PROGRAM,
            "SLURM_CONF": str(self.write("slurm.conf", "\n".join(settings))),
        }
        (here / "spool").mkdir()
        here.chmod(0o755)
        (here / "key").write_bytes(os.urandom(128))
        (here / "key").chmod(0o600)
        files = {"key-file": "key", "socket": "munge", "pid-file": "munge.pid", "seed-file": "seed"}
        self.start("munged", "-F", *(f"--{option}={here / name}" for option, name in files.items()))
        self.wait_until((here / "munge").exists)
        self.start("slurmctld", "-D")
        self.start("slurmd", "-D")
        self.wait_until(lambda: "idle" in self.shell("sh", "-c", "sinfo || true", env=self.env))

    def test_a_job_array_gives_the_verdicts_of_one_run(self):
        self.start_cluster()
        self.write("my cases/right.json", DOUBLE)
        self.write("my cases/wrong.json", WRONG)
        words = ["my cases", *CPU, *on(90), *DEFAULTS]
        self.shell(
            SOURCE / "ci/templates/slurm-check", 3, "results", *words, status=1, env=self.env
        )
        merged = json.loads((self.folder / "results/report.json").read_text())
        self.assertEqual(merged["summary"], self.check(*words, status=1)["summary"])


if __name__ == "__main__":
    needs = getattr(globals()[sys.argv[1].split(".")[0]], "needs", [])
    if missing := [tool for tool in needs if shutil.which(tool) is None]:
        print("This test needs:", *missing)
        sys.exit(77)
    unittest.main()
