#include "program/errors.h"

#include <fmt/core.h>

#include <algorithm>
#include <cctype>
#include <vector>

namespace lockstep {
namespace {

constexpr std::size_t kLongestCompared = 200;

bool same_letter(char left, char right) {
  return std::tolower(static_cast<unsigned char>(left)) ==
         std::tolower(static_cast<unsigned char>(right));
}

// Ignores case, and counts a swap of neighbours as one edit.
std::size_t edit_distance(std::string_view left, std::string_view right) {
  const std::size_t width = right.size() + 1;
  std::vector<std::size_t> table((left.size() + 1) * width);
  const auto at = [&](std::size_t i, std::size_t j) -> auto& { return table[i * width + j]; };
  for (std::size_t i = 0; i <= left.size(); ++i) {
    for (std::size_t j = 0; j <= right.size(); ++j) {
      if (i == 0 || j == 0) {
        at(i, j) = i + j;
        continue;
      }
      const std::size_t change = same_letter(left[i - 1], right[j - 1]) ? 0 : 1;
      at(i, j) = std::min({at(i - 1, j) + 1, at(i, j - 1) + 1, at(i - 1, j - 1) + change});
      if (i > 1 && j > 1 && same_letter(left[i - 1], right[j - 2]) &&
          same_letter(left[i - 2], right[j - 1])) {
        at(i, j) = std::min(at(i, j), at(i - 2, j - 2) + 1);
      }
    }
  }
  return table.back();
}

bool is_prefix(std::string_view part, std::string_view whole) {
  return part.size() >= 2 && whole.starts_with(part);
}

}  // namespace

RunawayLoop::RunawayLoop(long long trip_limit)
    : std::runtime_error(fmt::format(
          "a loop was stopped at the limit of {} trips in one run: it may never end", trip_limit)) {
}

std::string suggestion(std::string_view given, std::span<const std::string_view> known) {
  if (given.size() > kLongestCompared) return "";
  const std::size_t allowed = std::min<std::size_t>((given.size() + 1) / 3, 3);
  std::string_view best;
  std::size_t best_distance = allowed + 2;
  for (std::string_view candidate : known) {
    if (candidate.size() > kLongestCompared) continue;
    std::size_t distance = edit_distance(given, candidate);
    if (distance > allowed) {
      if (!is_prefix(given, candidate) && !is_prefix(candidate, given)) continue;
      distance = allowed + 1;
    }
    if (distance < best_distance) {
      best = candidate;
      best_distance = distance;
    }
  }
  return best.empty() ? "" : fmt::format(" (did you mean '{}'?)", best);
}

}  // namespace lockstep
