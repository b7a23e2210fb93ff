#pragma once

#include <deque>
#include <map>
#include <string>

#include "engine/io/safetensors.h"
#include "engine/pytorch/torch_file.h"
#include "layers/hf/families.h"
#include "layers/hf/hf_folder.h"

namespace starmoe {

inline constexpr const char* kHfEmbedding = "model.embed_tokens.weight";
inline constexpr const char* kHfHead = "lm_head.weight";

// The tensors in a folder's files of weights, by the names in the family's tables. As in
// transformers, safetensors come before pytorch_model.bin, and a single file before shards.
class HfTensors {
 public:
  // Where the farthest of the files is. Only an index of shards is downloaded.
  static HfFolder::Place Locate(const HfFolder& folder);

  HfTensors(const HfFolder& folder, const HfFamily& family);

  const std::string& origin() const { return origin_; }
  const std::map<std::string, const StoredTensor*>& by_name() const { return by_name_; }

  // Whether the files hold both an embedding and a head, and these differ.
  bool HasOwnHead() const;

 private:
  std::string origin_;
  std::deque<SafetensorsFile> safetensors_;
  std::deque<TorchFile> torch_files_;
  std::map<std::string, const StoredTensor*> by_name_;
};

}  // namespace starmoe
