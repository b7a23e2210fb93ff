#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "engine/params/part.h"
#include "layers/hf/hf_config.h"
#include "layers/hf/hf_pieces.h"
#include "layers/hf/hf_tensors.h"
#include "layers/hf/hf_values.h"

namespace starmoe {

// The weights that transformers saved, addressed by our names.
class HfWeights {
 public:
  // Rejects files that lack a tensor of the model, or have one that it would leave unused.
  // The model must not be tied if the files have a head of its own.
  HfWeights(std::shared_ptr<const HfTensors> files, const ModelConfig& model,
            const HfConfig& config);

  bool Has(const std::string& name) const { return tensors_.contains(name); }

  // Whether its largest tensor is bf16, or is quantized and so stands for bf16.
  bool IsBf16() const { return is_bf16_; }

  // A hash of the tensors that the model uses, however they are divided among files. It reads them.
  uint64_t Fingerprint() const;

  void Load(const NamedParts& parts) const;

 private:
  struct StoredPiece : HfPiece {
    HfValues values;

    void LoadInto(const Part& part) const;
  };

  struct Entry {
    Shape shape;
    std::vector<StoredPiece> pieces;
  };

  std::vector<StoredPiece> FindPieces(const std::vector<HfForm>& forms,
                                      const HfConfig& config) const;
  void RejectUnused(const ModelConfig& model, const HfConfig& config) const;

  std::shared_ptr<const HfTensors> files_;
  std::string origin_;
  std::map<std::string, const StoredTensor*> stored_;
  std::map<std::string, Entry> tensors_;
  bool is_bf16_ = false;
};

}  // namespace starmoe
