#include "layers/hf/image_settings.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>

#include <array>
#include <cmath>
#include <map>

#include "engine/base/error.h"

namespace starmoe {
namespace {

using nlohmann::json;

constexpr int kBilinear = 2, kBicubic = 3;  // As Pillow numbers them.

// Reads a name such as vit_small_patch32_224, with the arguments that override it.
json TimmArguments(const json& timm, const std::string& origin) {
  static const std::map<std::string, std::array<int, 3>> sizes = {
      {"tiny", {192, 12, 3}},    {"small", {384, 12, 6}},  {"base", {768, 12, 12}},
      {"large", {1024, 24, 16}}, {"huge", {1280, 32, 16}},
  };
  const std::string name = timm.at("architecture");
  const std::vector<std::string> words = absl::StrSplit(name, '_');
  int patch = 0, side = 0;
  if (words.size() != 4 || (words[0] != "vit" && words[0] != "deit") || !sizes.contains(words[1]) ||
      !absl::SimpleAtoi(absl::StripPrefix(words[2], "patch"), &patch) ||
      !absl::SimpleAtoi(words[3], &side)) {
    Reject(
        "{}: of timm's models only plain ViTs such as vit_small_patch32_224 are implemented, not "
        "{}",
        origin, name);
  }
  const auto [width, depth, heads] = sizes.at(words[1]);
  json arguments = {{"embed_dim", width},  {"depth", depth},   {"num_heads", heads},
                    {"patch_size", patch}, {"img_size", side}, {"mlp_ratio", 4},
                    {"num_classes", 0}};
  const json given = timm.value("model_args", json::object());
  for (const auto& [key, value] : given.items()) {
    if (!arguments.contains(key)) Reject("{}: model_args.{} is not implemented", origin, key);
    arguments[key] = value;
  }
  return arguments;
}

// Reads a side from a number, or from an object with a height and width or a shortest edge.
int64_t Side(const json& size, const std::string& origin) {
  if (!size.is_object()) return size;
  if (size.contains("shortest_edge")) return size["shortest_edge"];
  if (size.at("height") != size.at("width")) {
    Reject("{}: images must be square, but the size is {}", origin, size.dump());
  }
  return size["height"];
}

std::vector<double> ForEachChannel(const json& value) {
  return value.is_array() ? value.get<std::vector<double>>() : std::vector(3, value.get<double>());
}

}  // namespace

json FromTimmConfig(const json& timm, const std::string& origin) {
  const json arguments = TimmArguments(timm, origin);
  const json data = timm.value("pretrained_cfg", timm);
  const json implemented = {{"global_pool", "token"}, {"crop_mode", "center"}};
  for (const auto& [key, only] : implemented.items()) {
    const json value = timm.value(key, data.value(key, only));
    if (value != only)
      Reject("{}: {} is {}, but only {} is implemented", origin, key, value.dump(), only.dump());
  }
  const auto whole = [&](double value, const char* key) {
    if (value >= 0 && value <= 1e9) return static_cast<int64_t>(value);
    Reject("{}: {} gives a size of {}", origin, key, value);
  };
  const double size = arguments["img_size"], width = arguments["embed_dim"];
  const std::string filter = data.value("interpolation", "bicubic");
  const int64_t resize = whole(size / data.value("crop_pct", 0.9), "crop_pct");
  json config = {
      {"model_type", "vit"},
      {"architectures", {"ViTForImageClassification"}},
      {"hidden_size", arguments["embed_dim"]},
      {"num_hidden_layers", arguments["depth"]},
      {"num_attention_heads", arguments["num_heads"]},
      {"intermediate_size", whole(width * arguments["mlp_ratio"].get<double>(), "mlp_ratio")},
      {"layer_norm_eps", 1e-6},
      {"image_size", arguments["img_size"]},
      {"patch_size", arguments["patch_size"]},
      {"num_labels", timm.value("num_classes", data.value("num_classes", json(0)))},
      {"preprocessor",
       {{"size", {{"shortest_edge", resize}}},
        {"do_center_crop", true},
        {"resample", filter == "bicubic"    ? json(kBicubic)
                     : filter == "bilinear" ? json(kBilinear)
                                            : json(filter)},
        {"image_mean", data.value("mean", json(0.5))},
        {"image_std", data.value("std", json(0.5))}}}};
  for (const json& name : timm.value("label_names", json::array())) {
    const std::string output = std::to_string(config["id2label"].size());
    config["id2label"][output] = name;
  }
  return config;
}

json ImageKeys(const json& preprocessor, int64_t size, const std::string& origin) {
  const auto setting = [&](const char* key, const json& otherwise) {
    const json value = preprocessor.value(key, json());
    return value.is_null() ? otherwise : value;
  };
  const json resize = setting("do_resize", true) == true ? setting("size", size) : json(size);
  const int64_t seen =
      Side(setting("do_center_crop", false) == true ? setting("crop_size", size) : resize, origin);
  if (seen != size) {
    Reject("{}: the preprocessor gives images of {} pixels, but the model takes {}", origin, seen,
           size);
  }
  const json filter = setting("resample", kBilinear);
  if (filter != kBilinear && filter != kBicubic) {
    Reject("{}: resample is {}, but only 2 (bilinear) and 3 (bicubic) are implemented", origin,
           filter.dump());
  }
  const bool normalizes = setting("do_normalize", true) == true;
  std::vector<double> mean = ForEachChannel(normalizes ? setting("image_mean", 0.5) : json(0));
  std::vector<double> deviation = ForEachChannel(normalizes ? setting("image_std", 0.5) : json(1));
  // Ours are for a scale from 0 to 1.
  const double scale = setting("do_rescale", true) == true
                           ? 255 * setting("rescale_factor", 1 / 255.0).get<double>()
                           : 255;
  if (std::abs(scale - 1) > 1e-9) {
    for (double& value : mean) value /= scale;
    for (double& value : deviation) value /= scale;
  }
  return {{"resize", Side(resize, origin)},
          {"keep_aspect", resize.contains("shortest_edge")},
          {"filter", filter == kBicubic ? "bicubic" : "bilinear"},
          {"mean", mean},
          {"std", deviation}};
}

json PreprocessorOf(const ImageConfig& image) {
  const auto square = [](int64_t side) { return json{{"height", side}, {"width", side}}; };
  return {
      {"image_processor_type", "ViTImageProcessor"},
      {"size", image.keep_aspect ? json{{"shortest_edge", image.resize}} : square(image.resize)},
      {"do_center_crop", image.keep_aspect || image.resize > image.size},
      {"crop_size", square(image.size)},
      {"resample", image.filter == ImageConfig::Filter::kBicubic ? kBicubic : kBilinear},
      {"image_mean", image.mean},
      {"image_std", image.deviation}};
}

}  // namespace starmoe
