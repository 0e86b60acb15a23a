// How strongly an op acts on one sample. The other side is fastload/_recipe/arguments.py.
#pragma once

#include <functional>

#include "ops/op.h"

namespace fastload {

using Amount = std::function<double(Rng&)>;

Amount amount_of(const OpSpec& spec);

}  // namespace fastload
