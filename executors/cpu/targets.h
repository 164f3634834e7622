#pragma once

// Included before Highway. AVX-512, AVX2 and the baseline cover the machines that matter, and
// every further target would compile each loop once more.
#define HWY_DISABLED_TARGETS \
  (HWY_SSSE3 | HWY_SSE4 | HWY_AVX3_DL | HWY_SVE | HWY_SVE2 | HWY_SVE_256 | HWY_SVE2_128)
