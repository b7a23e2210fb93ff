#pragma once

#include <string>
#include <string_view>

namespace starmoe {

// A pickled state dict of two views of one storage, which holds the floats 0 to 7: "rows" is
// [[2, 3, 4], [5, 6, 7]], and "columns" is its transpose.
std::string StateDictPickle();

// These put a pickle and that storage into each format of torch.save.
std::string TorchZip(std::string_view pickle, bool deflates = false);
std::string TorchLegacy(std::string_view pickle);

}  // namespace starmoe
