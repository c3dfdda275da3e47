#pragma once

#include "comm/group.h"
#include "ir/graph.h"

namespace planish {

/// This rank's part of a model that the group runs together. Each Linear keeps a share of its outputs, attention the
/// heads that go with those, and a packed table some of its rows. Shares are gathered where all columns are needed. No
/// sum is cut up, so the results are those of the whole model, in any encoding. Loops and branches stay whole.
Graph split_across(const std::shared_ptr<comm::Group>& group, const Graph& model);

}  // namespace planish
