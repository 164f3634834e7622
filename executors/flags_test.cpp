#include "executors/flags.h"

#include <gmock/gmock.h>

#include <cstdlib>

#include "program/errors.h"

namespace lockstep {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

std::vector<bool> passes_of(const Flags& flags) {
  return {flags.enabled("decompose"), flags.enabled("fuse"), flags.enabled("recompute")};
}

TEST(Flags, CompilerImpliesItsPassesUnlessTheyAreSet) {
  EXPECT_THAT(passes_of(Flags()), ElementsAre(true, true, true));
  EXPECT_THAT(passes_of(Flags().set("compiler=false")), ElementsAre(false, false, false));
  EXPECT_THAT(passes_of(Flags().set("fuse=true").set("compiler=false")),
              ElementsAre(false, true, false));
  EXPECT_THAT(passes_of(Flags().set("compiler=true").set("fuse=false")),
              ElementsAre(true, false, true));
}

TEST(Flags, TheKillSwitchBeatsCompilerButNotAPassSetByHand) {
  setenv("LOCKSTEP_COMPILER", "0", 1);
  const Flags flags = Flags().set("compiler=true").set("decompose=true");
  unsetenv("LOCKSTEP_COMPILER");
  EXPECT_FALSE(flags.enabled("compiler"));
  EXPECT_THAT(passes_of(flags), ElementsAre(true, false, false));
}

TEST(Flags, AScopedOverrideInheritsAndIsUndoneByAnException) {
  Flags flags = Flags().set("async=false");
  const auto fail_inside = [&] {
    const ScopedFlags scope(flags, {{"compiler", "false"}});
    EXPECT_FALSE(flags.enabled("fuse"));
    EXPECT_FALSE(flags.enabled("async"));
    throw BackendError("stop");
  };
  EXPECT_THROW(fail_inside(), BackendError);
  EXPECT_THROW(ScopedFlags(flags, {{"fuse", "false"}, {"graph", "perhaps"}}), InputError);
  EXPECT_TRUE(flags.enabled("fuse"));
  EXPECT_FALSE(flags.enabled("async"));
}

TEST(Flags, BadSettingsSayWhatWasMeant) {
  const std::pair<const char*, const char*> mistakes[] = {
      {"fuze=true", "did you mean 'fuse'"},
      {"fuse=yes", "not true or false"},
      {"fuse", "needs a value"},
      {"partitioner=globl", "did you mean 'global'"},
      {"min_block_size=-1", "not a whole number"},
      {"min_block_size=2x", "not a whole number"},
      {"host_ops=Add,Rleu", "did you mean 'Relu'"}};
  for (const auto& mistake : mistakes) {
    EXPECT_THAT([&] { Flags().set(mistake.first); },
                ThrowsMessage<InputError>(HasSubstr(mistake.second)));
  }
}

TEST(Flags, OperatorListsAreSplit) {
  EXPECT_THAT(Flags().list("host_ops"), ElementsAre());
  EXPECT_THAT(Flags().set("host_ops=Add, DoWhile").list("host_ops"), ElementsAre("Add", "Loop"));
}

TEST(Flags, FullCompilationConflictsWithFallback) {
  Flags flags = Flags().set("require_full_compilation=true");
  EXPECT_FALSE(flags.conflict());
  EXPECT_THAT(flags.set("fallback_data_dependent_ops=true").conflict().value(),
              HasSubstr("conflicts"));
}

TEST(Flags, CopiesReportWhatTheyRead) {
  Flags flags;
  flags.track_reads();
  EXPECT_TRUE(Flags(flags).enabled("fuse"));
  EXPECT_FALSE(flags.conflict());
  EXPECT_THAT(flags.flags_read(), ElementsAre("fuse"));
}

}  // namespace
}  // namespace lockstep
