#include "recipes/routes/trace.h"

#include <absl/cleanup/cleanup.h>
#include <nlohmann/json.hpp>

#include <algorithm>

#include "data/vision/image_loader.h"
#include "engine/base/error.h"
#include "engine/config/yaml.h"
#include "recipes/probe/host_routing.h"
#include "recipes/tasks/framing.h"
#include "recipes/tasks/registry.h"

namespace starmoe {
namespace {

Trace::Layer LayerOf(const Tensor& x, const Routing& routing, int64_t top_k) {
  const HostRouting host(routing);
  std::vector<geometry::Route> routes;
  Trace::Layer layer{top_k};
  for (int64_t t = 0; t < host.tokens(); ++t)
    layer.longest =
        std::max(layer.longest, std::ssize(routes.emplace_back(host.RouteOf(t)).experts));
  for (auto& [experts, gates] : routes) {
    experts.resize(layer.longest, -1);
    gates.resize(layer.longest);
    layer.experts.insert(layer.experts.end(), experts.begin(), experts.end());
    layer.weights.insert(layer.weights.end(), gates.begin(), gates.end());
  }
  layer.scores = routing.scores.ToFloats();
  layer.inputs = x.ToFloats();
  return layer;
}

void LeaveOut(const std::vector<std::string>& more, const Model& model) {
  if (more.empty()) return;
  std::vector<std::string> all = model.config().moe.leave_out;
  all.insert(all.end(), more.begin(), more.end());
  ConfigNode keys = Fields::Write(model.config());
  Merge(keys, ParseOverride(fmt::format("moe.leave_out={}", nlohmann::json(all).dump())));
  ModelConfig checked;
  Fields::Read(keys, checked, "model");
  for (const auto& [layer, router] : model.routers()) {
    std::vector<float> offered = checked.moe.OfLayer(layer).offered;
    if (offered.empty()) continue;
    offered.resize(router->setup().experts, 1);
    router->set_offered(Tensor::FromFloats(model.device(), {std::ssize(offered)}, offered));
  }
}

}  // namespace

std::vector<int32_t> TokensOfText(const std::string& text, const StoredModel& stored,
                                  const Tokenizer& tokenizer) {
  const ModelConfig& config = stored.config();
  if (config.PredictsTokens())
    return stored.ReadsSpecialTokens() ? tokenizer.EncodeWithSpecialTokens(text)
                                       : tokenizer.Encode(text);
  using enum Tokenizer::SpecialTokens;
  return tokenizer
      .EncodeSegments(text, std::nullopt, stored.context() + 1,
                      config.ReadsLeftToRight() ? kTokenizersOwn : kAlways)
      .ids;
}

ModelInput InputOfTokens(const std::vector<std::vector<int32_t>>& sequences,
                         const StoredModel& stored, const char* noun) {
  if (stored.config().ReadsImages()) Reject("{} reads images", stored.name());
  if (sequences.empty()) Reject("there is nothing to run {} on", stored.name());
  const int64_t vocab_size = stored.config().vocab_size;
  ModelInput input;
  for (const std::vector<int32_t>& ids : sequences) {
    if (ids.empty()) Reject("{} has no tokens", noun);
    if (std::ssize(ids) > stored.context()) {
      Reject("{} has more than the {} tokens that {} was made for", noun, stored.context(),
             stored.name());
    }
    if (const auto [least, most] = std::ranges::minmax(ids); least < 0 || most >= vocab_size) {
      Reject("{} has the id {}, but those of {} are 0 to {}", noun, least < 0 ? least : most,
             stored.name(), vocab_size - 1);
    }
    input.AddSequence(ids);
  }
  input.segments.resize(input.ids.size());
  return input;
}

ModelInput InputOfImages(std::span<const Image> images, const StoredModel& stored) {
  if (images.empty()) Reject("there is nothing to run {} on", stored.name());
  const ImageConfig& config = stored.config().image;
  const int64_t area = config.size * config.size;
  std::vector<int32_t> pixels(images.size() * area);
  for (int64_t first = 0; const Image& image : images) {
    if (image.rgb.empty()) Reject("an image has no pixels");
    PackPixels(Frame(image, FramingOf(config)), std::span(pixels).subspan(first, area));
    first += area;
  }
  return ModelInput::OfImages(std::move(pixels), config);
}

Trace TracePass(const StoredModel& stored, const Model& model, const ModelInput& input,
                const Intervention& changes) {
  std::map<Router*, Tensor> usual;
  for (const auto& [layer, router] : model.routers()) usual[router] = router->offered();
  const absl::Cleanup restore = [&] {
    for (const auto& [router, offered] : usual) router->set_offered(offered);
  };
  LeaveOut(changes.leave_out, model);

  Trace trace;
  RouteDriver driver = RouteDriver::ForWatching([&](const Tensor& x, const Routing& routing) {
    const int64_t layer = routing.tokens.layer;
    trace.layers[layer] = LayerOf(x, routing, model.router(layer).setup().top_k);
  });
  std::map<int64_t, RouteDriver::Recorded> forced;
  for (const auto& [layer, routes] : changes.routes) {
    if (!model.routers().contains(layer)) Reject("routes: layer {} has no experts", layer);
    STARMOE_CHECK(routes.is_given.size() == input.ids.size());
    forced[layer] = routes.For(model.config().moe, layer, model.device(), "routes");
  }
  driver.Follow(std::move(forced));
  const Tensor states = model.Forward(input, {driver});
  // An encoder that was imported without labels has no head.
  if (!model.head()) return trace;
  trace.logits = model.Logits(TaskChoice::Of(stored)->HeadInputs(model, input, states)).ToFloats();
  return trace;
}

}  // namespace starmoe
