#include "recipes/model/export.h"

#include <numeric>

#include "engine/base/error.h"
#include "engine/base/message.h"
#include "engine/tensor/device_factory.h"
#include "layers/blocks/served_router.h"
#include "layers/models/model.h"
#include "recipes/model/new_folder.h"
#include "routing/core/trials.h"

namespace starmoe {
namespace {

using nlohmann::json;

json TokenId(int32_t id) { return id >= 0 ? json(id) : json(); }

void DescribeGeneration(const Path& folder, const StoredModel& stored, const Tokenizer* tokenizer,
                        json& described) {
  // Left out, these would take the family's defaults.
  described["bos_token_id"] = TokenId(tokenizer != nullptr ? tokenizer->start_of_text() : -1);
  described["eos_token_id"] = TokenId(tokenizer != nullptr ? tokenizer->end_of_text() : -1);
  described["pad_token_id"] = nullptr;
  GenerationSettings generation = stored.generation();
  // Training here ends each document with the tokenizer's token, so generation must stop at it.
  if (tokenizer != nullptr && tokenizer->end_of_text() >= 0 &&
      (!stored.ReadsSpecialTokens() || generation.EndTokens().empty())) {
    generation.AddEndToken(tokenizer->end_of_text());
  }
  generation.Export(folder, described);
}

void Fill(const Path& folder, const StoredModel& stored, const HfExport& model,
          const Tokenizer* tokenizer, const ExportConfig& config) {
  const bool bf16 = config.precision == ExportConfig::Precision::kBf16;
  json described = model.Config();
  described["torch_dtype"] = bf16 ? "bfloat16" : "float32";
  if (stored.config().PredictsTokens()) {
    described["max_position_embeddings"] = config.context > 0 ? config.context : stored.context();
    DescribeGeneration(folder, stored, tokenizer, described);
  }
  if (described.contains("preprocessor")) {
    WriteFileAtomically(folder / "preprocessor_config.json",
                        described["preprocessor"].dump(2) + "\n");
    described.erase("preprocessor");
  }
  WriteFileAtomically(folder / "config.json",
                      described.dump(2, ' ', false, json::error_handler_t::replace) + "\n");
  if (tokenizer != nullptr) tokenizer->Export(folder);

  Device device(DeviceConfig{DeviceConfig::Kind::kCpu}.NewBackend());
  model.WriteWeights(folder, bf16 ? DType::kBF16 : DType::kF32,
                     static_cast<int64_t>(config.shard_gb * 1e9),
                     {std::bind_front(&StoredModel::Has, &stored),
                      std::bind_front(&StoredModel::Load, &stored), device});
  SyncFolder(folder);
}

// Without a tokenizer, any ids will do.
std::vector<int32_t> TrialText(const StoredModel& stored, const Tokenizer* tokenizer) {
  std::vector<int32_t> ids(128);
  std::iota(ids.begin(), ids.end(), 0);
  if (tokenizer != nullptr) {
    ids = tokenizer->Encode(
        "The river rose by 3.5 metres in March 1947, and the town's two bridges were closed for a "
        "week. \"Why did nobody warn us?\" she asked.\n\nfor (int i = 0; i < n; ++i) sum += x[i];\n"
        "If a = b and b = c, then a = c. Il pleut; es regnet; llueve. A stitch in time saves "
        "nine.");
  }
  ids.resize(std::min(std::ssize(ids), std::max<int64_t>(1, stored.context())));
  for (int32_t& id : ids) id = static_cast<int32_t>(id % stored.config().vocab_size);
  return ids;
}

// Each router is tried on random inputs. It is tried on a text's real ones too, unless the model
// was imported with this very router, or is so large that the export must stream it.
void CheckRoutesAsExported(const StoredModel& stored, const Tokenizer* tokenizer) {
  const ModelConfig& config = stored.config();
  if (config.moe.layers.empty()) return;
  const auto refuse = [&](int64_t layer, const std::string& difference) {
    if (difference.empty()) return;
    Reject("the export would be another model: in layer {} of this {} router, {}", layer,
           config.moe.router.type(), difference);
  };
  Device device(DeviceConfig{DeviceConfig::Kind::kCpu}.NewBackend());
  Parameters of_routers(device, Precision::kFp32), parameters(device, Precision::kFp32);
  const auto routers = stored.LoadRouters(of_routers);
  std::map<int64_t, ServedRouter> served;
  for (const auto& [layer, router] : routers) {
    served.try_emplace(layer, config.moe.OfLayer(layer), layer, *router, of_routers.declared(),
                       device);
    refuse(layer, served.at(layer).Difference());
  }

  const std::unique_ptr<Model> model = NewModel(config, Scope(parameters));
  if (stored.is_imported()) return;
  if (4 * parameters.count() > device.backend().AvailableBytes() / 2)
    return Inform("the model is too large to run here, so its routers were tried on random inputs");
  parameters.Allocate(Parameters::Use::kInference);
  stored.Load(parameters.Stored());
  RouteDriver driver = RouteDriver::ForWatching([&](const Tensor& x, const Routing& routing) {
    const int64_t layer = routing.tokens.layer;
    refuse(layer, served.at(layer).Difference(x, routing));
  });
  const std::vector<int32_t> ids = TrialText(stored, tokenizer);
  model->Forward(ModelInput::OfTokens(ids, std::ssize(ids)), {driver});
}

std::unique_ptr<Tokenizer> TokenizerToExport(const StoredModel& stored, const std::string& named) {
  if (named == "none" || stored.config().ReadsImages()) return nullptr;
  std::unique_ptr<Tokenizer> tokenizer = stored.ChosenTokenizer(named);
  if (!tokenizer) Warn("{} has no tokenizer; --tokenizer adds one", stored.name());
  const int64_t rows = stored.config().vocab_size;
  if (!tokenizer || tokenizer->vocab_size() <= rows) return tokenizer;
  // Some published models have a padding token without an embedding, and leave as they came.
  const std::string misfit =
      fmt::format("the tokenizer has {} ids, but the model only {}", tokenizer->vocab_size(), rows);
  if (!named.empty()) Reject("{}: {}", named, misfit);
  Warn("{}", misfit);
  return tokenizer;
}

}  // namespace

void ExportConfig::Describe(Fields& f) {
  f.Choice("precision", precision, {"fp32", "bf16"}, "The type of the weights in the files.");
  f.Add("context", context, "The value of max_position_embeddings; 0 for the model's own.")
      .AtLeast(0);
  f.Add("shard_gb", shard_gb, "The most gigabytes in one file.").Above(0).AtMost(1e6);
  f.Add("tokenizer", tokenizer, "The tokenizer to write, or `none`. Default: the model's own.")
      .AsPath();
}

std::string ExportModel(const StoredModel& stored, const ExportConfig& config, const Path& out) {
  CheckIsNewFolder(out);
  if (config.context > 0 && !stored.config().ReadsLeftToRight())
    Reject("--context is for a language model");
  const HfExport model(stored.config(), stored.Gates());
  const std::unique_ptr<Tokenizer> tokenizer = TokenizerToExport(stored, config.tokenizer);
  CheckRoutesAsExported(stored, tokenizer.get());

  WriteNewFolder(out,
                 [&](const Path& draft) { Fill(draft, stored, model, tokenizer.get(), config); });
  return model.family().model_type;
}

}  // namespace starmoe
