#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sys/wait.h>

#include <cstdlib>

#include "conformance/runner/scratch_folder.h"
#include "program/files.h"

namespace lockstep::exec {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::Not;
using testing::StartsWith;

class Exec : public testing::Test {
 protected:
  // Runs in the scratch folder, with exec_ and $client defined, and keeps the output.
  int shell(const std::string& command) {
    const std::string script = "cd '" + folder_.path() +
                               "'; exec_() { '" LOCKSTEP_PROGRAM
                               "' exec \"$@\"; }; client='" GRAPH_CLIENT "'; (" +
                               command + ") > output 2>&1";
    const int status = std::system(script.c_str());
    output_ = read_file(folder_.path() + "/output");
    return WEXITSTATUS(status);
  }

  int run(const std::string& options, const std::string& arguments) {
    return shell("exec_ " + options + " -- \"$client\" " + arguments);
  }

  int nvcc(const std::string& options) { return shell("'" NVCC "' " + options); }

  runner::ScratchFolder folder_;
  std::string output_;
};

const std::string kKernels = " '" LOCKSTEP_SOURCE_DIR "/conformance/exec/clients/kernels.cu'";

TEST_F(Exec, RunsAWhileNodeBuiltByHandOrByCapture) {
  for (const char* mode : {"by-hand", "capture"}) {
    EXPECT_EQ(run("--device virtual:sm_86", mode), 0) << output_;
    EXPECT_THAT(output_, AllOf(StartsWith("0 wrong values on sm_86"), HasSubstr("not hardware")));
  }
}

TEST_F(Exec, ReportsAnOverrunWithItsKernel) {
  EXPECT_EQ(run("--device virtual:sm_90", "overrun"), 3);
  EXPECT_THAT(output_, AllOf(HasSubstr("CUDA_ERROR_ILLEGAL_ADDRESS"),
                             testing::ContainsRegex("found: [^\n]*fill")));
}

TEST_F(Exec, FailsForAMissingEdgeThoughTheProgramDoesNot) {
  EXPECT_EQ(run("--device virtual:sm_90", "missing-edge"), 1);
  EXPECT_THAT(output_,
              AllOf(HasSubstr("race"), HasSubstr("kernel fill"), HasSubstr("kernel halve")));
}

TEST_F(Exec, SaysWhetherFaultsAndDefectsFired) {
  EXPECT_EQ(run("--device virtual:sm_90 --fault conditional-kernel-missing", "by-hand"), 3);
  EXPECT_THAT(output_, HasSubstr("fault conditional-kernel-missing fired"));
  run("--device virtual:sm_90 --fault out-of-memory --at-call 1 --defect extra-trip", "by-hand");
  EXPECT_THAT(output_, AllOf(HasSubstr("fault out-of-memory never fired"),
                             HasSubstr("defect extra-trip fired"), HasSubstr("99 wrong values")));
}

TEST_F(Exec, TracesCalls) {
  EXPECT_EQ(shell("exec_ --device virtual:sm_90 --trace calls -- \"$client\" && cat calls"), 0);
  EXPECT_THAT(output_,
              AllOf(HasSubstr("bytesize=400) = CUDA_SUCCESS"), HasSubstr("name=\"halve\"")));
}

TEST_F(Exec, PassesTheExitStatusThrough) {
  EXPECT_EQ(shell("exec_ -- sh -c 'exit 7'"), 7);
  EXPECT_THAT(output_, HasSubstr("never called the CUDA driver"));
  EXPECT_EQ(shell("exec_ -- sh -c 'kill -TERM $$'"), 128 + SIGTERM);
}

TEST_F(Exec, RefusesBadUsage) {
  for (const char* words : {"", "-- ./absent", "--device gpu:99 -- true", "--fault oom -- true",
                            "--fault corrupt-cache -- true", "--trace no/folder -- true"}) {
    EXPECT_EQ(shell(std::string("exec_ ") + words), 2) << words;
  }
}

// The system's driver is played by a virtual sm_90, so this tests the layer's side only.
TEST_F(Exec, WrapsTheSystemsDriver) {
  const std::string start = "export LD_LIBRARY_PATH='" SYSTEM_DRIVER_DOUBLE "'; exec_ --device ";
  EXPECT_EQ(shell(start + "gpu:0:sm_80 -- \"$client\" capture"), 0) << output_;
  EXPECT_THAT(output_, StartsWith("0 wrong values on sm_80"));
  EXPECT_EQ(shell(start + "gpu:0 --fault device-lost -- \"$client\""), 3);
  EXPECT_THAT(output_, HasSubstr("CUDA_ERROR_LAUNCH_FAILED"));
  EXPECT_EQ(shell(start + "gpu:0:sm_100 -- \"$client\""), 2);
}

TEST_F(Exec, NeverTakesTheVirtualGpuForHardware) {
  shell(
      "ln -s \"$(dirname \"$client\")\"/../lib/lockstep/liblockstep_virtual_driver.so "
      "libcuda.so.1");
  EXPECT_EQ(
      shell("export LD_LIBRARY_PATH=$PWD; test -e libcuda.so.1 && exec_ --device gpu:0 -- true"),
      2);
}

class ExecWithNvcc : public Exec {
  void SetUp() override {
    if (std::string_view(NVCC).empty()) GTEST_SKIP() << "nvcc is not installed";
  }
};

TEST_F(ExecWithNvcc, LoadsThePtxOfAFatbin) {
  for (const std::string packing : {"-Xfatbin -compress-all", "-no-compress"}) {
    ASSERT_EQ(nvcc("-fatbin -arch=sm_80 -o image " + packing + kKernels), 0) << output_;
    EXPECT_EQ(run("--device virtual:sm_89", "by-hand image"), 0) << output_;
    EXPECT_THAT(output_, StartsWith("0 wrong values on sm_89"));
  }
  EXPECT_EQ(run("--device virtual:sm_75", "by-hand image"), 3);
  EXPECT_THAT(output_, HasSubstr("CUDA_ERROR_NO_BINARY_FOR_GPU"));
  shell("head -c 100 image > cut");
  EXPECT_EQ(run("--device virtual:sm_89", "by-hand cut"), 3);
  EXPECT_THAT(output_, HasSubstr("CUDA_ERROR_INVALID_IMAGE"));
}

TEST_F(ExecWithNvcc, ExplainsThatMachineCodeCannotRun) {
  ASSERT_EQ(nvcc("-cubin -arch=sm_90 -o image" + kKernels), 0) << output_;
  EXPECT_EQ(run("--device virtual:sm_90", "by-hand image"), 3);
  EXPECT_THAT(output_, AllOf(HasSubstr("CUDA_ERROR_NO_BINARY_FOR_GPU"), HasSubstr("machine code")));
  run("--device virtual:sm_90 --fault conditional-kernel-missing", "by-hand image");
  EXPECT_THAT(output_, AllOf(HasSubstr("missing fired"), Not(HasSubstr("machine code"))));
}

TEST_F(ExecWithNvcc, ExplainsThatTheRuntimeLibraryIsOutOfScope) {
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
  GTEST_SKIP() << "a program without the sanitizer cannot load a library with it";
#endif

  shell(
      "echo 'extern \"C\" int cudaFree(void*); int main() { return cudaFree(0) != 0; }' > "
      "main.cpp");
  ASSERT_EQ(nvcc("-o program main.cpp"), 0) << output_;
  EXPECT_EQ(shell("exec_ --device virtual:sm_90 -- ./program"), 1);
  EXPECT_THAT(output_, HasSubstr("uses the CUDA runtime library"));
}

}  // namespace
}  // namespace lockstep::exec
