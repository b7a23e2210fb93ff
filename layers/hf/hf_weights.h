#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "engine/params/part.h"
#include "layers/hf/hf_pieces.h"
#include "layers/hf/hf_tensors.h"

namespace starmoe {

// The weights that transformers saved, addressed by our names.
class HfWeights {
 public:
  // Rejects files that lack a tensor of the model, or have one that it would leave unused.
  // The model must not be tied if the files have a head of its own.
  HfWeights(std::shared_ptr<const HfTensors> files, const ModelConfig& model,
            const HfFamily& family);

  bool Has(const std::string& name) const { return tensors_.contains(name); }
  bool IsBf16() const;

  // A hash of the tensors that the model uses, however they are divided among files. It reads them.
  uint64_t Fingerprint() const;

  void Load(const NamedParts& parts) const;

 private:
  struct Entry {
    Shape shape;
    HfForm form;
  };

  HfForm FindForm(const std::vector<HfForm>& forms) const;
  void RejectUnused(const ModelConfig& model, const HfFamily& family) const;

  std::shared_ptr<const HfTensors> files_;
  std::string origin_;
  std::map<std::string, const StoredTensor*> stored_;
  std::map<std::string, Entry> tensors_;
};

}  // namespace starmoe
