#include "recipes/run/data_config.h"

#include "engine/backend/formulas.h"

namespace starmoe {

void FilesConfig::Describe(Fields& f) {
  f.Add("train", train, "Text files, Megatron prefixes, or globs of either.");
  f.Add("valid", valid, "Held-out data, given in the same way.");
  f.Add("tokenizer", tokenizer, "A SentencePiece model. Default: init_from's, or one is trained.")
      .IsPath();
  f.Add("cache", cache, "The folder for tokenized text. Default: ~/.cache/starmoe/tokens.")
      .IsPath();
}

void DataConfig::Describe(Fields& f) {
  f.Choice("type", type, {"files", "ginc"}, "Read from files, or generated.");
  f.Tolerate(IsGinc() ? Fields::Write(files) : Fields::Write(ginc));
  IsGinc() ? ginc.Describe(f) : files.Describe(f);
  f.Add("seq_len", seq_len, "Tokens in a sequence.").Between(1, Noise::kMostPositions);
  f.Add("shuffle", shuffle, "Draw samples in a new random order each epoch.");
  f.Add("valid_samples", valid_samples, "Evaluate on the first so many; 0 for all.").AtLeast(0);
  if (!IsGinc()) return;
  constexpr const char* kTooFew = "come to {} tokens, but one sample needs {} (seq_len + 1)";
  const int64_t train = ginc.documents * ginc.document_length;
  const int64_t valid = ginc.valid_documents * ginc.valid_length;
  f.Require(train > seq_len, "documents", kTooFew, train, seq_len + 1);
  f.Require(valid == 0 || valid > seq_len, "valid_documents", kTooFew, valid, seq_len + 1);
}

}  // namespace starmoe
