#pragma once

#include <functional>

#include "engine/params/parameters.h"

namespace starmoe {

// Gives a model's tensors memory in place of Parameters::Allocate, with room for only one layer's
// mixer and feed-forward weights. Its routers, norms and ends stay. There are no gradients.
class LayerPager {
 public:
  // `load` fills parts from wherever the model is stored. It gets those that stay at once.
  using Load = std::function<void(const NamedParts&)>;
  LayerPager(const Parameters& parameters, Load load);

  // The bytes that such a pager takes.
  static int64_t BytesFor(const Parameters& parameters);

  // Loads a layer, unless it is the one in memory.
  void Fetch(int64_t layer);

  // All the model's tensors, for saving. Each fetches its layer when its turn comes.
  NamedParts Stored();

 private:
  Load load_;
  NamedParts staying_;
  std::map<int64_t, NamedParts> layers_;
  std::optional<int64_t> present_;
};

}  // namespace starmoe
