#pragma once

#include "comm/group.h"
#include "convert/bundle.h"
#include "planish/model.h"

namespace planish {

/// Those that `options` ask to work together. Null if this process is alone.
std::shared_ptr<comm::Group> ranks_for(const RuntimeOptions& options);

/// With only this rank's share of the graph, unless `ranks` is null. Throws if the ranks would compute different
/// things.
Bundle share_of(Bundle bundle, const std::shared_ptr<comm::Group>& ranks, const RuntimeOptions& options);

/// Throws unless all ranks have the same prompt and options. Gives those, with one seed for all.
GenerateOptions agreed_options(comm::Group& ranks, std::span<const int32_t> prompt, GenerateOptions options);

void require_same_inputs(comm::Group& ranks, const std::vector<Tensor>& inputs);

}  // namespace planish
