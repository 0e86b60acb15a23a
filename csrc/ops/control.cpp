// Ops that decide which of their children run, and in what order.
#include <numeric>

#include "ops/op.h"

namespace fastload {
namespace {

std::vector<Op> children_of(const OpSpec& spec) {
  std::vector<Op> children;
  for (const OpSpec& child : spec.children) children.push_back(make_op(child));
  return children;
}

FASTLOAD_OP(sequence) {
  return [children = children_of(spec)](Canvas& canvas, Rng& rng) {
    for (const Op& child : children) child(canvas, rng);
  };
}

FASTLOAD_OP(sometimes) {
  const double probability = spec.number("probability");
  return [=, all = make_sequence(spec)](Canvas& canvas, Rng& rng) {
    if (rng.chance(probability)) all(canvas, rng);
  };
}

// At least one weight must be positive.
size_t pick(const std::vector<double>& weights, Rng& rng) {
  double left = rng.uniform() * std::accumulate(weights.begin(), weights.end(), 0.0);
  size_t picked = 0;
  for (size_t i = 0; i < weights.size() && left >= 0; ++i) {
    if (weights[i] > 0) picked = i;
    left -= weights[i];
  }
  return picked;
}

// Runs `count` children, drawn by weight. Without `repeats`, none is drawn twice.
FASTLOAD_OP(choose) {
  const std::vector<double>& weights = spec.list("weights");
  const int count = spec.integer("count");
  const bool repeats = spec.integer("repeats");
  if (weights.empty() || weights.size() != spec.children.size()) {
    throw std::invalid_argument("choose needs children, and a weight for each");
  }
  return [=, children = children_of(spec)](Canvas& canvas, Rng& rng) {
    std::vector<double> remaining;
    if (!repeats) remaining = weights;
    for (int turn = 0; turn < count; ++turn) {
      const size_t picked = pick(repeats ? weights : remaining, rng);
      if (!repeats) remaining[picked] = 0;
      children[picked](canvas, rng);
    }
  };
}

}  // namespace
}  // namespace fastload
