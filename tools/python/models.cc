#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include <ranges>

#include "engine/base/error.h"
#include "recipes/model/generate.h"
#include "recipes/model/saving.h"
#include "recipes/routes/survey.h"
#include "recipes/routes/trace.h"
#include "recipes/runner/runner.h"
#include "tools/cli/settings.h"
#include "tools/python/module.h"

namespace starmoe::python {
namespace {

using cli::ReadSettings;
using cli::Settings;
using TokenLists = std::vector<std::vector<int32_t>>;
using Photo = std::variant<ArrayIn<uint8_t>, Path>;
using Forced = std::map<int64_t, ArrayIn<int64_t>>;  // By layer, [T,k].

// A stored model, the weights that Python has written, and the two on a device while that is
// needed.
class LoadedModel {
 public:
  LoadedModel(const std::string& location, const std::vector<std::string>& overrides,
              const Settings& device, std::string tokenizer)
      : stored_(location),
        device_config_(ReadSettings<DeviceConfig>(device)),
        tokenizer_name_(std::move(tokenizer)) {
    stored_.Override(overrides);
    stored_.CheckTopKActs();
    for (const ParameterInfo& tensor : ListParameters(stored_.config()))
      shapes_[tensor.name] = tensor.shape;
    model();
  }

  const StoredModel& stored() const { return stored_; }
  const std::map<std::string, Shape>& shapes() const { return shapes_; }
  std::string PrecisionName() { return std::string(Name(runner().precision())); }
  void Unload() { resident_.reset(); }
  void Relocate(const Path& folder) { stored_.Relocate(folder); }

  const Model& model() { return runner().model(); }

  const Tokenizer& tokenizer() {
    if (!tokenizer_) tokenizer_ = stored_.RequireTokenizer(tokenizer_name_);
    return *tokenizer_;
  }

  // It is read as it is stored, whatever precision the model runs in.
  std::vector<float> Read(const std::string& name) const {
    if (edits_.contains(name)) return edits_.at(name);
    Device host(DeviceConfig{DeviceConfig::Kind::kCpu}.NewBackend());
    const Tensor values = Tensor::Empty(host, shapes_.at(name));
    stored_.Load({{name, values}});
    return values.ToFloats();
  }

  void Write(const std::string& name, const ArrayIn<float>& values) {
    const Shape given(values.shape_ptr(), values.shape_ptr() + values.ndim());
    if (given != shapes_.at(name))
      Reject("{} is {}, not {}", name, ToString(shapes_.at(name)), ToString(given));
    edits_[name].assign(values.data(), values.data() + values.size());
    if (resident_) resident_->runner.parameters().Stored().at(name).values.Upload(edits_[name]);
  }

  void Save(const Path& out) const {
    WriteEditedModel(stored_, edits_, stored_.ChosenTokenizer(tokenizer_name_).get(), out);
  }

 private:
  struct Resident {
    Resident(const StoredModel& stored, const DeviceConfig& config)
        : device(config.NewBackend()), runner(stored, device, config) {}

    Device device;
    Runner runner;
  };

  Runner& runner() {
    if (resident_) return resident_->runner;
    resident_ = std::make_unique<Resident>(stored_, device_config_);
    resident_->device.allocator().ExpectVaryingSizes();
    resident_->runner.BeforeEachPass([](const ModelInput&, const Pass&) { CheckSignals(); });
    const NamedParts parts = resident_->runner.parameters().Stored();
    for (const auto& [name, values] : edits_) parts.at(name).values.Upload(values);
    return resident_->runner;
  }

  StoredModel stored_;
  DeviceConfig device_config_;
  std::string tokenizer_name_;
  std::unique_ptr<Tokenizer> tokenizer_;
  std::map<std::string, Shape> shapes_;
  WeightEdits edits_;
  std::unique_ptr<Resident> resident_;
};

Image ImageOf(const Photo& photo) {
  if (const Path* file = std::get_if<Path>(&photo)) return ReadImage(*file);
  const auto& rgb = std::get<ArrayIn<uint8_t>>(photo);
  if (rgb.ndim() != 3 || rgb.shape(2) != 3) Reject("an image must be [height, width, 3], of uint8");
  return {rgb.shape_ptr()[1], rgb.shape_ptr()[0], {rgb.data(), rgb.data() + rgb.size()}};
}

Intervention InterventionOf(const Forced& forced, std::vector<std::string> leave_out,
                            const ModelInput& input) {
  Intervention changes{.leave_out = std::move(leave_out)};
  const size_t tokens = input.ids.size();
  for (const auto& [layer, experts] : forced) {
    if (experts.ndim() != 2 || experts.shape(0) != tokens)
      Reject("routes: layer {} needs a route for each of the {} tokens", layer, tokens);
    changes.routes[layer] = {experts.shape_ptr()[1],
                             {experts.data(), experts.data() + experts.size()},
                             std::vector(tokens, true)};
  }
  return changes;
}

// Each array has a row for each token, but a classifier's logits one for each input.
nb::dict Run(LoadedModel& self, const TokenLists& sequences, const std::vector<Photo>& photos,
             const Forced& forced, const std::vector<std::string>& leave_out) {
  const StoredModel& stored = self.stored();
  ModelInput input;
  Trace trace;
  {
    const nb::gil_scoped_release no_gil;
    std::vector<Image> images;
    std::ranges::transform(photos, std::back_inserter(images), ImageOf);
    input = photos.empty() ? InputOfTokens(sequences, stored, "an input")
                           : InputOfImages(images, stored);
    trace = TracePass(stored, self.model(), input, InterventionOf(forced, leave_out, input));
  }
  const auto in_rows = [](auto& values, size_t rows) {
    const Shape shape = {static_cast<int64_t>(rows), static_cast<int64_t>(values.size() / rows)};
    return AsArray(std::move(values), shape);
  };
  const size_t tokens = input.ids.size();
  nb::dict result, layers;
  for (auto& [index, layer] : trace.layers) {
    layers[nb::int_(index)] =
        nb::make_tuple(in_rows(layer.experts, tokens), in_rows(layer.weights, tokens),
                       in_rows(layer.scores, tokens), in_rows(layer.inputs, tokens));
  }
  result["layers"] = layers;
  result["logits"] =
      in_rows(trace.logits, stored.config().PredictsTokens() ? tokens : input.lengths.size());
  result["tokens"] = in_rows(input.ids, tokens);
  result["lengths"] = input.lengths;
  return result;
}

std::string Written(LoadedModel& self, const std::string& prompt, const Settings& sampling) {
  const StoredModel& stored = self.stored();
  if (!stored.config().PredictsTokens())
    Reject("{} is a classifier, which writes no text", stored.name());
  return Generate(self.model(), self.tokenizer(), stored.generation().EndTokens(), stored.context(),
                  prompt, ReadSettings<SamplingConfig>(sampling))
      .text;
}

std::string RoutesOfText(LoadedModel& self, const std::string& text, const Settings& settings) {
  const StoredModel& stored = self.stored();
  if (stored.config().moe.layers.empty()) Reject("{} is dense, so it has no routes", stored.name());
  const RoutesConfig config = ReadSettings<RoutesConfig>(settings).Settled(stored.config().moe);
  const std::vector data = {TextToRoute(text, stored, self.tokenizer())};
  nlohmann::ordered_json routes = {{"model", stored.Description()},
                                   {"precision", self.PrecisionName()}};
  routes.update(SurveyRoutes(self.model(), data, config, &self.tokenizer(), /*capture=*/""));
  return routes.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

}  // namespace

void AddModels(nb::module_& module) {
  using Self = LoadedModel&;
  nb::class_<LoadedModel>(module, "LoadedModel")
      .def("__init__",
           [](LoadedModel* self, const std::string& location,
              const std::vector<std::string>& overrides, const Settings& device,
              const std::string& tokenizer) {
             const nb::gil_scoped_release no_gil;
             new (self) LoadedModel(location, overrides, device, tokenizer);
           })
      .def("folder", [](Self self) { return self.stored().folder(); })
      .def("description", [](Self self) { return self.stored().Description(); })
      .def("reads_images", [](Self self) { return self.stored().config().ReadsImages(); })
      .def("predicts_tokens", [](Self self) { return self.stored().config().PredictsTokens(); })
      .def("labels", [](Self self) { return self.stored().config().labels; })
      .def("names",
           [](Self self) {
             const auto names = self.shapes() | std::views::keys;
             return std::vector(names.begin(), names.end());
           })
      .def("read",
           [](Self self, const std::string& name) {
             return AsArray(self.Read(name), self.shapes().at(name));
           })
      .def("write", &LoadedModel::Write)
      .def("save", &LoadedModel::Save, WithoutGil())
      .def("unload", &LoadedModel::Unload)
      .def("relocate", &LoadedModel::Relocate)
      .def(
          "encode",
          [](Self self, const std::string& text) {
            return TokensOfText(text, self.stored(), self.tokenizer());
          },
          WithoutGil())
      .def("decode",
           [](Self self, const std::vector<int32_t>& ids) {
             if (std::ranges::any_of(ids, [&](int32_t id) {
                   return id < 0 || id >= self.tokenizer().vocab_size();
                 }))
               Reject("the tokenizer's ids are 0 to {}", self.tokenizer().vocab_size() - 1);
             return Decoded(self.tokenizer().Decode(ids));
           })
      .def("run", &Run)
      .def("generate",
           [](Self self, const std::string& prompt, const Settings& sampling) {
             return Decoded([&] {
               const nb::gil_scoped_release no_gil;
               return Written(self, prompt, sampling);
             }());
           })
      .def("routes", &RoutesOfText, WithoutGil());
}

}  // namespace starmoe::python
