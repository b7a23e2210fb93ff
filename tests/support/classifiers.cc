#include "tests/support/classifiers.h"

#include <array>

#include "engine/base/random.h"
#include "tests/support/image_files.h"

namespace starmoe {
namespace {

constexpr const char* kShared = R"(out: run
device: cpu
precision: fp32
model:
  layers: 2
  width: 16
  heads: 2
  ffn_width: 24
  init_std: 0.1
  dropout: 0.1
  attention_dropout: 0.1
  drop_path: 0.1
  moe:
    layers: [0]
    experts: 4
    top_k: 2
    expert_dropout: 0.1
    router: {type: star, gha_rate: 0.01}
train: {epochs: 5, batch_size: 8, log_every: 1}
optimizer: {lr: 0.01, warmup_steps: 3, eps: 1e-4}
)";

// One word among others decides the label.
std::string Reviews(int count) {
  constexpr std::array kFillers = {"the ", "film ", "was ", "so "};
  const Random random(count, "reviews");
  std::string table = "Verdict,Review\n";
  for (int row = 0, drawn = 0; row < count; ++row) {
    const bool good = random.Bits(drawn++) % 2 == 0;
    table += good ? "good," : "poor,";
    for (auto words = random.Bits(drawn++) % 6; words > 0; --words) {
      table += kFillers.at(random.Bits(drawn++) % kFillers.size());
    }
    table += good ? "fine\n" : "dull\n";
  }
  return table;
}

}  // namespace

void WritePhotos(const Workspace& work, const std::string& folder, int each, int dimming) {
  constexpr std::array kColours = {"red", "green", "blue"};
  for (int i = 0; i < 3 * each; ++i) {
    Image image = NoiseImage(8 + i % 5, 8 + i % 3, 100 * each + i);
    for (size_t at = 0; at < image.rgb.size(); ++at) {
      const bool lit = static_cast<int>(at % 3) == i % 3;
      image.rgb[at] = static_cast<uint8_t>((image.rgb[at] / 2 + (lit ? 128 : 0)) / dimming);
    }
    work.Write(fmt::format("{}/{}/{}.png", folder, kColours.at(i % 3), i), EncodePng(image));
  }
}

void AddClassifiers(const Workspace& work) {
  work.Write("classifier.yaml", kShared);
  work.Write("words/vocab.txt", "[PAD]\n[UNK]\n[CLS]\n[SEP]\nthe\nfilm\nwas\nso\nfine\ndull\n");
  work.Write("texts.csv", Reviews(48));
  work.Write("held_out.csv", Reviews(21));
  work.Write("bert.yaml",
             "extends: classifier.yaml\n"
             "task: text_classification\n"
             "model: {context: 16}\n"
             "data: {train: [texts.csv], valid: [held_out.csv], tokenizer: words,\n"
             "       text_columns: [review], label_column: verdict}\n");
  work.Write("decoder.yaml",
             "{out: run, device: cpu, precision: fp32, task: sequence_classification,\n"
             " model: {layers: 2, width: 16, heads: 2, init_std: 0.1, moe: {experts: 4}},\n"
             " train: {epochs: 5, batch_size: 8, log_every: 1}, optimizer: {lr: 0.01, eps: 1e-4},\n"
             " data: {train: [texts.csv], valid: [held_out.csv], tokenizer: words,\n"
             "        text_columns: [review], label_column: verdict}}\n");
  WritePhotos(work, "photos/train", 12);
  WritePhotos(work, "photos/val", 7);
  work.Write("vit.yaml",
             "extends: classifier.yaml\n"
             "task: image_classification\n"
             "model: {image: {size: 8, patch: 4}}\n"
             "data: {train: [photos/train], valid: [photos/val], label_smoothing: 0.1}\n");
}

}  // namespace starmoe
