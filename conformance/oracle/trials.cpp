#include "conformance/oracle/trials.h"

#include <array>
#include <vector>

namespace lockstep::oracle {
namespace {

using reference::Perturbation;
using Choice = Perturbation::Choice;
using Noise = Perturbation::Noise;

constexpr int kSampleRuns = 8;
// Among millions of elements, the first sample measures a few spreads far too small.
constexpr int kLargerSampleRuns = 14;
constexpr int kSpreadRuns = 24;
// As a share of an f32 allowance, what two steps of cancellation in f64 leave.
constexpr double kTrace = 0x1p-82;

// Real rounding errors repeat from trip to trip, and from one equal element to the next.
constexpr std::array kNoises = {Noise::PerElement, Noise::Fresh, Noise::PerNode, Noise::Fresh};

// Opposite noise in two runs, so that a jump within its reach is found on whichever side it is.
void add_pair(std::vector<Trial>& trials, Perturbation perturbation) {
  for (const double sign : {1, -1}) {
    perturbation.scale = sign * kSpreadLimit;
    trials.push_back({Role::Reach, perturbation});
  }
}

void add_spread_runs(std::vector<Trial>& trials, int begin, int end) {
  for (int run = begin; run < end; ++run) {
    trials.push_back({Role::Spread,
                      {.scale = 1,
                       .seed = 100U + run,
                       .noise = kNoises[run % kNoises.size()],
                       .rounds = run >= kSampleRuns && run % 3 == 0}});
  }
}

std::vector<Trial> final_trials() {
  std::vector<Trial> trials = {
      {Role::Anchor, {.rounds = true}},
      {Role::Anchor, {.rounds = true, .flushes_subnormals = true}},
      {Role::Anchor, {.alternatives = Choice::Everywhere}},
      {Role::Anchor, {.ignores_range = Choice::Everywhere}},
      {Role::Faint, {.scale = 0.25, .seed = 300, .rounds = true, .snaps_to_zero = true}},
      {Role::Faint, {.scale = -0.25, .seed = 300, .rounds = true}},
      {Role::Faint, {.scale = -0.25, .seed = 300, .rounds = true, .snaps_to_zero = true}},
      {Role::Faint, {.scale = 0.01, .seed = 301, .rounds = true, .snaps_to_zero = true}},
      {Role::Faint,
       {.scale = 0.25,
        .seed = 303,
        .alternatives = Choice::SomeTies,
        .rounds = true,
        .snaps_to_zero = true}}};
  // What cancels to zero may instead leave a trace far below its allowance, which a pole shows.
  for (const double scale : {kTrace, -kTrace}) {
    trials.push_back(
        {Role::Faint, {.scale = scale, .seed = 302, .ignores_range = Choice::Everywhere}});
  }
  // These look for other jumps, and their noise is too faint to widen a smooth element's bounds.
  // It comes in several sizes, so that a result lands on each of its nearest neighbours.
  for (const double scale : {0.25, -0.25}) {
    for (std::uint64_t seed = 304; seed < 308; ++seed)
      trials.push_back({Role::Faint,
                        {.scale = 2 * scale / static_cast<double>(1 << seed % 4),
                         .seed = seed,
                         .alternatives = Choice::SomeTies,
                         .rounds = true}});
    trials.push_back({Role::Faint,
                      {.scale = scale,
                       .seed = 308,
                       .alternatives = Choice::Everywhere,
                       .ignores_range = Choice::Everywhere}});
  }
  add_spread_runs(trials, kLargerSampleRuns, kSpreadRuns);

  constexpr Perturbation kReaches[] = {
      {},
      {.flushes_subnormals = true},
      {.ignores_range = Choice::Everywhere},
      {.alternatives = Choice::Everywhere},
      {.alternatives = Choice::SomeNodes, .ignores_range = Choice::SomeNodes},
      {.alternatives = Choice::SomeNodes, .ignores_range = Choice::SomeNodes},
      {.alternatives = Choice::SomeNodes, .ignores_range = Choice::SomeNodes},
      {.alternatives = Choice::SomeNodes, .flushes_subnormals = true}};
  std::uint64_t seed = 202;
  for (Perturbation perturbation : kReaches) {
    perturbation.seed = seed++;
    perturbation.noise = kNoises[perturbation.seed % kNoises.size()];
    add_pair(trials, perturbation);
  }
  return trials;
}

}  // namespace

std::span<const Trial> trials_of(Stage stage) {
  static const std::array<std::vector<Trial>, 4> kTrials = [] {
    std::vector<Trial> probe;
    add_pair(probe, {.seed = 1, .noise = Noise::PerElement});
    std::vector<Trial> sample;
    add_spread_runs(sample, 0, kSampleRuns);
    std::vector<Trial> larger_sample;
    add_spread_runs(larger_sample, kSampleRuns, kLargerSampleRuns);
    return std::array{probe, sample, larger_sample, final_trials()};
  }();
  return kTrials[static_cast<std::size_t>(stage)];
}

}  // namespace lockstep::oracle
