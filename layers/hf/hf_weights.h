#pragma once

#include <deque>
#include <map>
#include <string>
#include <vector>

#include "engine/io/safetensors.h"
#include "engine/params/part.h"
#include "layers/hf/hf_folder.h"
#include "layers/hf/hf_pieces.h"

namespace starmoe {

// The weights that transformers saved, in one safetensors file or several, addressed by our names.
class HfWeights {
 public:
  // Rejects files that lack a tensor of the model, or have one that it would leave unused.
  HfWeights(const HfFolder& folder, const ModelConfig& model, const HfFamily& family);

  bool Has(const std::string& name) const { return tensors_.contains(name); }
  bool IsBf16() const;

  void Load(const NamedParts& parts) const;

 private:
  struct Entry {
    Shape shape;
    HfForm form;
  };

  void Open(const Path& file, const HfFamily& family);
  HfForm FindForm(const std::vector<HfForm>& forms) const;
  void RejectUnused(const ModelConfig& model, const HfFamily& family) const;

  std::string source_;
  std::deque<SafetensorsFile> files_;
  std::map<std::string, const StoredTensor*> stored_;
  std::map<std::string, Entry> tensors_;
};

}  // namespace starmoe
