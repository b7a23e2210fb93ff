#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <numeric>
#include <ranges>

#include "engine/reference/reference_backend.h"
#include "layers/blocks/moe.h"
#include "routing/core/trials.h"

namespace starmoe {
namespace {

// An entry of model.moe.leave_out. Without a layer, it is meant for all.
struct LeftOut {
  std::optional<int64_t> layer;
  int64_t expert = -1;  // Negative if the entry is malformed.

  explicit LeftOut(const std::string& entry) {
    const std::vector<std::string> parts = absl::StrSplit(entry, ':');
    const bool is_read = parts.size() <= 2 && absl::SimpleAtoi(parts.back(), &expert) &&
                         (parts.size() == 1 || absl::SimpleAtoi(parts[0], &layer.emplace()));
    if (!is_read) expert = -1;
  }
};

}  // namespace

void MoeConfig::DescribeCounts(Fields& f) {
  constexpr int64_t kMostExperts = 1 << 14;
  const bool ascending = std::ranges::is_sorted(layers);
  std::ranges::sort(layers);
  const auto add = [&](const char* key, int64_t& largest, std::vector<int64_t>& by_layer,
                       const char* help) -> Fields::Key {
    if (by_layer.empty() && !f.GivesList(key))
      return f.Add(key, largest, help).Between(1, kMostExperts);
    const Fields::Key added = f.Add(key, by_layer, help);
    if (!f.reading()) return added;
    // A dense model may have inherited a list, which then means nothing.
    if (by_layer.empty() || (!layers.empty() && by_layer.size() != layers.size()) || !ascending) {
      f.RejectKey(key, fmt::format("must be one number, or {}: one for each of model.moe.layers, "
                                   "which must then ascend",
                                   layers.size()));
    }
    const auto [least, most] = std::ranges::minmax(by_layer);
    if (least < 1 || most > kMostExperts) {
      f.RejectKey(key, fmt::format("must have numbers from 1 to {}", kMostExperts));
    }
    largest = most;
    if (least == most || layers.empty()) by_layer.clear();
    return added;
  };
  add("experts", experts, experts_by_layer,
      "Routed experts in a layer. A list has a number for each of model.moe.layers.");
  if (f.reading() && !f.Gives("top_k")) {
    top_k = std::min<int64_t>(2, experts);
    top_k_by_layer = experts_by_layer;
    for (int64_t& k : top_k_by_layer) k = std::min<int64_t>(2, k);
  }
  add("top_k", top_k, top_k_by_layer,
      "Experts for each token, or a list as above. Routers with no fixed count aim at this mean or "
      "start from it. Default: 2, or 1 with a single expert.");
}

void MoeConfig::DescribeLeftOut(Fields& f) {
  f.Add("leave_out", leave_out,
        "Experts that no token may visit: 3 for expert 3 of every layer, and 1:3 for that of layer "
        "1. Both count from 0.");
  for (const std::string& entry : leave_out) {
    const LeftOut left(entry);
    const bool has_layer = !layers.empty() && (!left.layer || Has(*left.layer));
    f.Require(left.expert >= 0, "leave_out", "has '{}', which is neither EXPERT nor LAYER:EXPERT",
              entry);
    f.Require(has_layer && left.expert < (left.layer ? OfLayer(*left.layer).experts : experts),
              "leave_out", "has '{}', but the model has no such expert", entry);
  }
  for (const int64_t layer : leave_out.empty() ? std::vector<int64_t>() : layers) {
    const MoeConfig own = OfLayer(layer);
    const int64_t left = own.experts - std::ranges::count(own.offered, 0);
    f.Require(left >= own.top_k, "leave_out",
              "leaves {} experts in layer {}, fewer than model.moe.top_k ({})", left, layer,
              own.top_k);
  }
}

void MoeConfig::Describe(Fields& f) {
  std::vector<int64_t> all(model_layers);
  std::iota(all.begin(), all.end(), 0);
  f.Add("layers", layers, "The layers with experts, from 0; [] makes a dense model. Default: all.")
      .Otherwise(all);
  DescribeCounts(f);
  f.Require(std::ranges::includes(all, layers), "layers", "must list different layers from 0 to {}",
            model_layers - 1);
  DescribeLeftOut(f);
  DescribeLossesAndCapacity(f);
  const Impact shapes = layers.empty() ? Impact::kRun : Impact::kShapes;
  if (ExpertShape().gated()) {
    f.Add("expert_width", expert_width,
          "An expert's inner width. Default: twice the model's width.")
        .Between(1, kMostWidth)
        .Otherwise(2 * model_width)
        .Affects(shapes);
  } else {
    f.Choice("from_dense", from_dense, {"copy", "split"},
             "Whether an expert starts as a copy of init_from's dense layer, or as a part of it.")
        .ChangesLogits(false);
    const bool splits = from_dense == FromDense::kSplit;
    f.Require(!splits || experts_by_layer.empty(), "experts",
              "must be one number to split a layer");
    f.Require(!splits || model_ffn_width % experts == 0, "experts",
              "({}) must divide model.ffn_width ({}) to split it", experts, model_ffn_width);
    f.Add("expert_width", expert_width, "An expert's inner width. Default: ffn_width, or its part.")
        .Between(1, kMostWidth)
        .Otherwise(splits ? model_ffn_width / experts : model_ffn_width)
        .Affects(shapes);
    f.Add("expert_dropout", expert_dropout,
          "The dropout rate inside the experts: before GELU in BERT, after it in ViT. A token has "
          "one mask for all its experts.")
        .Between(0, kMostDropout)
        .ChangesLogits(false);
  }
  f.Add("shared_width", shared_width, "The total inner width of experts that see every token.")
      .Between(0, kMostWidth)
      .Affects(shapes);
  f.Add("shared_gate", shared_gate,
        "Weigh the shared experts by a sigmoid of the token, as Qwen2-MoE does.")
      .Affects(shapes);
  if (ExpertShape().gated()) {
    f.Add("separate_norms", separate_norms,
          "Give the routed and the shared experts each a norm before and after, as Gemma 4 does.")
        .Affects(shapes);
  }
  f.Add("router_init_std", router_init_std,
        "The standard deviation of a new router's gate. Default: model.init_std.")
      .AtLeast(0)
      .Otherwise(model_init_std)
      .ChangesLogits(false);
  f.Section("router", router);
  if (f.reading()) router.AsJustRead().Settle(*this);
  for (const int64_t layer : IsUniform() && leave_out.empty() ? std::vector<int64_t>{0} : layers) {
    const MoeConfig own = OfLayer(layer);
    f.Require(own.top_k <= own.experts, "top_k", "({}) cannot exceed model.moe.experts ({})",
              own.top_k, own.experts);
    router->Check(own, model_width, f);
  }
}

MoeConfig MoeConfig::OfLayer(int64_t layer) const {
  const auto index = std::ranges::find(layers, layer) - layers.begin();
  MoeConfig own = *this;
  if (!experts_by_layer.empty()) own.experts = experts_by_layer.at(index);
  if (!top_k_by_layer.empty()) own.top_k = top_k_by_layer.at(index);
  own.experts_by_layer = own.top_k_by_layer = {};
  for (const std::string& entry : leave_out) {
    const LeftOut left(entry);
    if (left.layer.value_or(layer) != layer || left.expert < 0 || left.expert >= own.experts)
      continue;
    own.offered.resize(own.experts, 1);
    own.offered[left.expert] = 0;
  }
  return own;
}

// The trial has a device of its own, so that it takes none of the model's memory, and no
// collective.
bool MoeConfig::ProvesCausal(int64_t vocab_size,
                             std::span<const Parameters::Member> trained) const {
  if (vocab_size == 0) vocab_size = 256;  // A recipe may leave it to the data.
  if (layers.empty() || !router->IsCausal()) return layers.empty();
  Device device(NewReferenceBackend());
  Parameters parameters(device, Precision::kFp32);
  std::vector<std::unique_ptr<Router>> tried;
  for (const int64_t layer : layers | std::views::take(2))
    tried.push_back(
        MoeLayer::NewRouter(OfLayer(layer), vocab_size, Scope(parameters).Layer(layer)));
  parameters.Allocate(Parameters::Use::kInference);
  parameters.Initialize(/*seed=*/0);
  ScatterWeights(parameters, /*seed=*/0);
  if (LooksAhead(tried, device)) return false;
  const NamedParts copies = parameters.Stored();
  for (const Parameters::Member& member : trained) {
    const auto copy = copies.find(member.info.name);
    if (copy != copies.end()) copy->second.values.Upload(member.value.ToFloats());
  }
  return trained.empty() || !LooksAhead(tried, device);
}

int64_t MoeConfig::CommonDivisor() const {
  return std::accumulate(experts_by_layer.begin(), experts_by_layer.end(), experts,
                         std::gcd<int64_t, int64_t>);
}

int64_t MoeConfig::WeightsPerToken() const {
  return router->WeightsPerToken(model_width, experts + router->Free().count()) +
         top_k * ExpertShape().weights() + SharedShape().weights() +
         (shared_gate ? model_width : 0);
}

int64_t MoeConfig::IdleParameters() const {
  return (experts - top_k) * (ExpertShape().weights() + ExpertShape().biases());
}

}  // namespace starmoe
