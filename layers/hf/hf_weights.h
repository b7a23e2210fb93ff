#pragma once

#include <deque>
#include <map>
#include <string>
#include <vector>

#include "engine/io/safetensors.h"
#include "engine/params/part.h"

namespace starmoe {

// The weights of a folder that transformers saved, in one safetensors file or several, addressed by
// our names.
class HfWeights {
 public:
  explicit HfWeights(Path folder);

  // Whether the family has a counterpart to this tensor of ours. If so, Load insists on it.
  static bool Covers(const std::string& name);

  void Load(const NamedParts& tensors) const;

 private:
  void Open(const Path& file);
  std::vector<std::string> PartsOf(const std::string& name, const Shape& shape) const;

  Path folder_;
  std::deque<SafetensorsFile> files_;
  std::map<std::string, const StoredTensor*> stored_;
};

}  // namespace starmoe
