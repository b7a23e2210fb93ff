#include "recipes/shrink/smaller_model.h"

#include <numeric>

#include "engine/base/error.h"
#include "engine/ops/math.h"
#include "engine/tensor/device_factory.h"
#include "recipes/model/layer_pager.h"
#include "recipes/model/saving.h"
#include "recipes/probe/subject.h"
#include "routing/core/router_call.h"
#include "routing/core/trials.h"

namespace starmoe {
namespace {

using Blends = std::span<const ExpertBlend>;

// Blends the slices of `values` along an axis that counts experts.
std::vector<float> BlendAxis(const std::vector<float>& values, const Shape& shape, size_t axis,
                             Blends blends) {
  const int64_t inner =
      std::accumulate(shape.begin() + axis + 1, shape.end(), int64_t{1}, std::multiplies());
  std::vector<float> blended;
  for (int64_t first = 0; first < std::ssize(values); first += shape[axis] * inner) {
    for (const auto& [experts, shares] : blends) {
      for (int64_t i = 0; i < inner; ++i) {
        double sum = 0;
        for (size_t m = 0; m < experts.size(); ++m)
          sum += shares[m] * values[first + experts[m] * inner + i];
        blended.push_back(static_cast<float>(sum));
      }
    }
  }
  return blended;
}

// Reads one expert at a time, since a layer's experts may take gigabytes.
void LoadExperts(const StoredModel& stored, const ParameterInfo& original, Blends blends,
                 const Tensor& experts) {
  const int64_t size = ElementCount(original.shape) / original.shape[0];
  for (int64_t e = 0; const auto& [members, shares] : blends) {
    const Tensor place = experts.Slice(size * e++, {size});
    if (members.size() == 1) {
      stored.Load({{original.name, Part(place, original.shape, members[0] * size)}});
      continue;
    }
    Tensor sum = Tensor::Full(experts.device(), {size}, 0);
    for (size_t m = 0; m < members.size(); ++m) {
      const Tensor member = sum.EmptyLike();
      stored.Load({{original.name, Part(member, original.shape, members[m] * size)}});
      sum = sum + shares[m] * member;
    }
    place.Assign(sum);
  }
}

// State, such as an orthonormal basis, need not survive averaging, so it is the busiest member's.
std::vector<ExpertBlend> BusiestOf(std::vector<ExpertBlend> blends) {
  for (auto& [experts, shares] : blends) {
    experts = {experts[std::ranges::max_element(shares) - shares.begin()]};
    shares = {1.0};
  }
  return blends;
}

// The axes that count experts are those that have shrunk, so a router need not name them.
void LoadRouterTensor(const StoredModel& stored, const ParameterInfo& original, Blends blends,
                      const Tensor& tensor) {
  const Tensor whole = Tensor::Empty(tensor.device(), original.shape);
  stored.Load({{original.name, whole}});
  std::vector<float> values = whole.ToFloats();
  Shape shape = original.shape;
  const MoeConfig& moe = stored.config().moe;
  const int64_t experts =
      moe.OfLayer(original.layer.value_or(0)).experts + moe.router->Free().count();
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == tensor.shape()[axis]) continue;
    if (shape[axis] != experts || tensor.shape()[axis] != std::ssize(blends)) {
      Reject("{} is {}, and has no axis with one entry for each expert", original.name,
             ToString(original.shape));
    }
    values = BlendAxis(values, shape, axis, blends);
    shape[axis] = std::ssize(blends);
  }
  tensor.Upload(values);
}

// A router also scores the free experts, all of which stay.
std::vector<ExpertBlend> WithFreeExperts(std::vector<ExpertBlend> blends, const MoeConfig& moe,
                                         int64_t layer) {
  const int64_t real = moe.OfLayer(layer).experts;
  for (int64_t e = real; e < real + moe.router->Free().count(); ++e) blends.push_back({{e}, {1.0}});
  return blends;
}

Tensor Blended(const Tensor& tensor, size_t axis, Blends blends) {
  Shape shape = tensor.shape();
  shape[axis] = std::ssize(blends);
  return Tensor::FromFloats(tensor.device(), shape,
                            BlendAxis(tensor.ToFloats(), tensor.shape(), axis, blends));
}

// Cutting a router's tensors may change every score, as it does where STAR mixes its basis. Such a
// router is handed the gate. Only a linear router's scores can be foretold after merging.
bool KeepsScores(Router& original, Router& smaller, Blends blends, Device& device) {
  if (const Tensor gate = original.LinearGate()) {
    const Tensor wanted = Blended(gate, 0, blends);
    if (!HasGate(smaller, wanted)) smaller.StartFrom(wanted);
  } else if (std::ranges::any_of(blends, [](auto& blend) { return blend.experts.size() > 1; })) {
    return true;
  }
  const Tokens tokens = TrialBatch(original.setup(), /*sequences=*/4, /*length=*/16).On(device);
  return AreClose(RouteAlone(smaller, tokens).scores,
                  Blended(RouteAlone(original, tokens).scores, 1, blends));
}

// A layer's new cut-offs change the inputs of those above it, hence the second round.
void Calibrate(const Model& model, const Samples& samples) {
  const Sources sources = DrawSources(model, samples, {.sources = 0, .tokens = 1 << 14});
  for (int round = 0; round < 2; ++round) {
    std::map<int64_t, Totals> totals;
    Subject(model, sources).WatchAll([&](auto, int64_t, const Tensor& x, const Routing& routing) {
      const int64_t layer = routing.tokens.layer;
      totals[layer].Add(STARMOE_ROUTER_CALL(model.router(layer), layer, Observe, routing),
                        x.rows());
    });
    for (const auto& [layer, router] : model.routers())
      STARMOE_ROUTER_CALL(*router, layer, Calibrate, totals.at(layer));
  }
}

}  // namespace

ModelConfig SmallerConfig(const StoredModel& stored, int64_t keep) {
  ModelConfig smaller = stored.config();
  MoeConfig& moe = smaller.moe;
  if (!moe.leave_out.empty()) {
    Reject("{} leaves experts out; add model.moe.leave_out=[] to start from all", stored.name());
  }
  for (const int64_t layer : moe.layers) {
    const MoeConfig own = moe.OfLayer(layer);
    if (keep > own.experts) {
      Reject("--keep is {}, but layer {} has only {} experts", keep, layer, own.experts);
    }
    if (keep < own.top_k) {
      Reject("--keep is {}, but each token visits {} experts; add model.moe.top_k={} to lower that",
             keep, own.top_k, keep);
    }
  }
  if (keep % moe.router->ExpertGroups() != 0) {
    Reject("--keep must be a multiple of the router's {} groups", moe.router->ExpertGroups());
  }
  moe.experts = keep;
  moe.experts_by_layer.clear();
  moe.from_dense = MoeConfig::FromDense::kCopy;  // The experts no longer add up to a dense layer.
  ModelConfig checked;
  Fields::Read(Fields::Write(smaller), checked, "model");
  return checked;
}

void WriteSmallerModel(const StoredModel& stored, const LayerBlends& blends, const Samples& samples,
                       const Tokenizer* tokenizer, const std::map<std::string, std::string>& files,
                       const Path& out) {
  const ModelConfig config = SmallerConfig(stored, std::ssize(blends.begin()->second));
  Device device(DeviceConfig{DeviceConfig::Kind::kCpu}.NewBackend());
  Parameters parameters(device, stored.IsBf16() ? Precision::kBf16 : Precision::kFp32);
  const std::unique_ptr<Model> model = NewModel(config, Scope(parameters));

  const auto of_router = [&](int64_t layer) {
    return WithFreeExperts(blends.at(layer), stored.config().moe, layer);
  };
  std::map<std::string, ParameterInfo> originals;
  for (const ParameterInfo& info : ListParameters(stored.config())) originals[info.name] = info;
  // The smaller model may not fit in memory either.
  LayerPager pager(parameters, [&](const NamedParts& parts) {
    for (const auto& [name, part] : parts) {
      const ParameterInfo& original = originals.at(name);
      if (original.layer && original.role == Role::kExpert) {
        LoadExperts(stored, original, blends.at(*original.layer), part.values);
      } else if (original.layer && original.role == Role::kRouter) {
        const std::vector<ExpertBlend> own = of_router(*original.layer);
        LoadRouterTensor(stored, original, original.is_state ? BusiestOf(own) : own, part.values);
      } else if (original.shape != part.whole) {
        Reject("{} is shared by all layers, which keep different experts", original.name);
      } else {
        stored.Load({{name, part}});
      }
    }
  });
  model->set_memory(
      {std::bind_front(&LayerPager::Fetch, &pager), /*spare_bytes=*/int64_t{1} << 28});
  Parameters of_routers(device, Precision::kFp32);
  for (const auto& [layer, router] : stored.LoadRouters(of_routers)) {
    if (KeepsScores(*router, model->router(layer), of_router(layer), device)) continue;
    Reject(
        "with fewer experts, this {} router would score the rest differently; "
        "model.moe.leave_out removes experts without changing it",
        config.moe.router.type());
  }
  if (config.moe.router->HasCutoffs()) Calibrate(*model, samples);
  WriteModel(stored, config, device, pager.Stored(), tokenizer, files, out);
}

}  // namespace starmoe
