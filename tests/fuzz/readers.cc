#include "tests/fuzz/readers.h"

#include <absl/strings/escaping.h>
#include <nlohmann/json.hpp>

#include <algorithm>

#include "data/core/utf8.h"
#include "data/glue/glue.h"
#include "data/labelled/table.h"
#include "data/text/documents.h"
#include "data/text/flat_shards.h"
#include "data/text/megatron.h"
#include "data/zero_shot/tasks.h"
#include "engine/base/hash.h"
#include "engine/config/yaml.h"
#include "engine/io/checkpoint.h"
#include "engine/io/json_file.h"
#include "engine/io/metrics_log.h"
#include "engine/pytorch/torch_file.h"
#include "layers/hf/hf_config.h"
#include "layers/hf/hf_generation.h"
#include "recipes/model/run_inputs.h"
#include "recipes/probe/capture_file.h"
#include "recipes/recipe/recipe.h"
#include "tests/support/image_files.h"
#include "tests/support/text.h"
#include "tests/support/tokenizers.h"
#include "tests/support/torch_files.h"

namespace starmoe {
namespace {

using nlohmann::json;
using Samples = std::vector<std::string>;

auto Just(Samples samples) {
  return [samples = std::move(samples)](const ScratchFolder&) { return samples; };
}

// Decodes images of a few pixels from base64, in formats that the tests have no encoder for.
auto Base64(Samples samples) {
  for (std::string& sample : samples)
    STARMOE_CHECK(absl::Base64Unescape(std::string(sample), &sample));
  return Just(std::move(samples));
}

auto Kept(const Samples& names) {
  return [names](const ScratchFolder&) {
    Samples samples;
    for (const std::string& name : names) {
      samples.push_back(ReadFile(SourceFolder() / "tests/compat/version-1" / name));
    }
    return samples;
  };
}

// Not LoadRecipe, which would open whatever a changed `init_from` happens to name.
void ReadRecipe(const Path& file) {
  Recipe recipe{.out = "run"};
  Fields::Read(ReadYaml(file), recipe);
  const std::string text = ReadFile(file);
  if (ValidUtf8Size(text) < text.size()) return;  // LoadRecipe refuses such values.
  const std::string written = EmitYaml(Fields::Write(recipe));
  STARMOE_CHECK(Differences(Fields::Write(recipe), ParseYaml(written, "written")).empty());
}

constexpr const char* kAnchors = R"(model: &m {width: 1_024, moe: {router: {type: star}}}
optimizer: {<<: {lr: 1e-4}}
data: {train: ["a b.txt", 'c']}
callbacks: [&c {type: expert_usage}, {type: probes}])";

constexpr const char* kCaptureHeader = R"({
  "sources": {"dtype": "I32", "shape": [4], "data_offsets": [0, 16]},
  "layers.0.inputs": {"dtype": "BF16", "shape": [4, 2], "data_offsets": [16, 32]},
  "layers.0.scores": {"dtype": "F16", "shape": [4, 2], "data_offsets": [32, 48]},
  "layers.0.experts": {"dtype": "I64", "shape": [4, 1], "data_offsets": [48, 80]},
  "layers.0.weights": {"dtype": "F32", "shape": [4, 1], "data_offsets": [80, 96]}})";

std::string Safetensors(const std::string& header) {
  return Bytes<uint64_t>({header.size()}) + header + std::string(96, '\0');
}

void ReadTensors(const Path& file) {
  const SafetensorsFile opened(file);
  for (const auto& [name, tensor] : opened.tensors()) {
    if (tensor.dtype != "F32" && tensor.dtype != "F16" && tensor.dtype != "BF16") continue;
    std::vector<float> values(ElementCount(tensor.shape));
    ReadFloats(tensor, 0, values);
  }
}

// With a stride of 0, a tensor may be far larger than its file.
void ReadTorchTensors(const Path& file) {
  const TorchFile opened(file);
  for (const auto& [name, tensor] : opened.tensors()) {
    const int64_t count = ElementCount(tensor.shape);
    std::vector<float> values(std::min<int64_t>(count, 1024));
    if (HoldsFloats(tensor)) ReadFloats(tensor, count - std::ssize(values), values);
  }
}

// The next three mend the length or checksum, behind which the code of interest lies.

void ReadPickle(const Path& file) {
  WriteFileAtomically(file, TorchZip(ReadFile(file)));
  ReadTorchTensors(file);
}

void ReadCapture(const Path& file) {
  WriteFileAtomically(file, Safetensors(ReadFile(file)));
  const CaptureFile capture(file, 0);
  for (const int64_t layer : capture.shape().layers) capture.Read(layer, 100, 0);
}

void ReadManifest(const Path& file) {
  json manifest = ReadJsonObject(file);
  manifest.erase("xxh3");
  const std::string checksum = fmt::format("{:016x}", Hash(manifest.dump()));
  manifest["xxh3"] = checksum;
  WriteFileAtomically(file, manifest.dump());
  Checkpoint::Trusted(file.parent_path()).Counter("step");
}

void ReadShard(const Path& file, ShardFormat format) {
  const Shard shard(file, format);
  std::vector<int32_t> tokens(std::min<int64_t>(shard.tokens(), 1 << 16));
  shard.Read(shard.tokens() - std::ssize(tokens), tokens);
}

void ReadDocuments(const Path& file) {
  for (DocumentReader reader({file}); reader.Next();) reader.Progress();
}

void ReadPairs(const Path& file) {
  ReadTable({file}, {.texts = {"text", "other"}}, Targets::kRequired);
}

void UseTokenizer(const Path& file) {
  const std::unique_ptr<Tokenizer> tokenizer = LoadTokenizer(file);
  for (const std::string& text : AwkwardTexts(4)) {
    const std::vector<int32_t> ids = tokenizer->EncodeWithSpecialTokens(text);
    for (const int32_t id : ids) STARMOE_CHECK(id >= 0 && id < tokenizer->vocab_size());
    tokenizer->Decode(ids);
    tokenizer->EncodeSegments(text, text, 16);
  }
}

Samples SentencePieceFiles(const ScratchFolder& folder) {
  SmallTokenizer().Save(folder.path());
  return {ReadFile(folder / "tokenizer.model")};
}

Samples TokenizerDocuments(const ScratchFolder& folder) {
  const ScratchFolder exported;
  SmallTokenizer().Export(exported.path());
  return {ByteLevelDocument().dump(), ReadFile(exported / "tokenizer.json"),
          Kept({"bert/tokenizer.json"})(folder)[0]};
}

const Samples& ModelConfigs() {
  static const Samples configs = {
      R"({"model_type": "mixtral", "vocab_size": 64, "hidden_size": 16, "intermediate_size": 8,
          "num_hidden_layers": 2, "num_attention_heads": 2, "num_key_value_heads": 1,
          "num_local_experts": 4, "num_experts_per_tok": 2, "sliding_window": 8,
          "rope_scaling": {"rope_type": "linear", "factor": 2}})",
      R"({"model_type": "qwen2_moe", "num_hidden_layers": 2, "decoder_sparse_step": 1,
          "mlp_only_layers": [], "use_sliding_window": false, "norm_topk_prob": true})",
      R"({"model_type": "bert", "hidden_act": "gelu", "id2label": {"0": "no", "1": "yes"}})",
      R"({"model_type": "vit", "image_size": 32, "patch_size": 8, "id2label": {"0": "a"}})",
      R"({"architecture": "vit_small_patch32_224", "num_classes": 10, "pretrained_cfg": {
          "input_size": [3, 224, 224], "interpolation": "bicubic", "crop_pct": 0.9,
          "mean": [0.5, 0.5, 0.5], "std": [0.5, 0.5, 0.5]}})"};
  return configs;
}

Reader ZeroShot(const std::string& task, const std::string& record) {
  return {task, "test.jsonl", Just({record}),
          [task](const Path& file) { ReadQuestions(*ZeroShotTasksNamed({task})[0], file, 0); }};
}

std::vector<Reader> ImageReaders() {
  return {
      {"image", "image.png",
       [](const ScratchFolder&) {
         const Image image = NoiseImage(9, 7);
         return Samples{EncodePng(image), EncodeJpeg(image), EncodeJpeg(image, JpegKind::kYcck)};
       },
       ReadImage},
      {"bmp", "image",
       Base64({"Qk1OAAAAAAAAADYAAAAoAAAAAwAAAAIAAAABABgAAAAAABgAAADEDgAAxA4AAAAAAAAAAAAAmox+"
               "xLao7uDSAAAAHA4ARjgqcGJUAAAA",
               "Qk1OAAAAAAAAAD4AAAAoAAAABQAAAAIAAAABAAgAAQAAABAAAAAAAAAAAAAAAAIAAAAAAAAAYWJj"
               "AGRlZgACAQADAAEAAAAAAAIBAAAB"}),
       ReadImage},
      {"gif", "image",
       Base64({"R0lGODlhAwACAIEAAL3L2X6MmlRicBUjMSH5BAEAAAEALAAAAAADAAIAAAgJAAcMEBAAAICAADs="}),
       ReadImage},
      {"webp", "image",
       Base64({"UklGRmQAAABXRUJQVlA4WAoAAAAIAAAAAgAAAQAAVlA4TCQAAAAvAkAAAC8gEEgMAtnfcIlROYfK"
               "/Ce2oaZtAzbU+ZdTI/of0wtFWElGGgAAAE1NACoAAAAIAAEBEgADAAAAAQAGAAAAAAAA",
               "UklGRjoAAABXRUJQVlA4IC4AAACwAQCdASoDAAIAAUAmJZQCdAEO/gLsAP7Yfp+7fxZfT/TyPK0V"
               "0v3jCaSOwAAA"}),
       ReadImage},
      {"tiff", "image",
       Base64({"SUkqACYAAACAAAHBx/iocEZ/lQxHB/n5GJp/qhbMR/tJwO5/wEALAAABAwABAAAAAwAAAAEBAwAB"
               "AAAAAgAAAAIBAwAEAAAAsAAAAAMBAwABAAAABQAAAAYBAwABAAAAAgAAABEBBAABAAAACAAAABUB"
               "AwABAAAABAAAABYBAwABAAAAAgAAABcBBAABAAAAHgAAABwBAwABAAAAAQAAAFIBAwABAAAAAgAA"
               "AAAAAAAIAAgACAAIAA=="}),
       ReadImage},
      {"exif", "image.jpg",
       [](const ScratchFolder&) {
         using std::string_literals::operator""s;
         const std::string turned =
             "\xff\xe1\0\x22"s + "Exif\0\0MM\0*\0\0\0\x08\0\1\1\x12\0\3\0\0\0\1\0\6\0\0\0\0\0\0"s;
         return Samples{EncodeJpeg(NoiseImage(3, 2)).insert(2, turned)};
       },
       ReadImage},
  };
}

std::vector<Reader> OtherReaders() {
  return {
      {"recipe", "recipe.yaml",
       [](const ScratchFolder& folder) {
         Samples samples =
             Kept({"llama/recipe.yaml", "bert/recipe.yaml", "vit/recipe.yaml"})(folder);
         samples.emplace_back(kAnchors);
         return samples;
       },
       ReadRecipe},
      {"safetensors", "model.safetensors", Just({Safetensors(kCaptureHeader)}), ReadTensors},
      {"torch", "pytorch_model.bin",
       Just({TorchZip(StateDictPickle()), TorchLegacy(StateDictPickle())}), ReadTorchTensors},
      {"pickle", "pytorch_model.bin", Just({StateDictPickle()}), ReadPickle},
      {"generation_config", "generation_config.json",
       Just({R"({"eos_token_id": [1, 2], "top_p": 0.9})"}),
       [](const Path& file) { GenerationSettings::Load(file.parent_path()).AddEndToken(3); }},
      {"capture", "routes.safetensors", Just({kCaptureHeader}), ReadCapture},
      {"manifest", "manifest.json", Kept({"llama/checkpoints/step-00000003/manifest.json"}),
       ReadManifest},
      {"megatron", "tokens.idx",
       [](const ScratchFolder& folder) {
         return Samples{
             ReadFile(WriteTokens(folder / "tokens", {{1, 2, 3}, {4}, {5, 6}}) + ".idx")};
       },
       [](Path file) { ReadShard(file.replace_extension(".bin"), MegatronFormat); }},
      {"llmc", "tokens.bin",
       Just({Bytes<int32_t>({20240520, 1, 4}) + std::string(1012, '\0') + "abcdefgh"}),
       [](const Path& file) { ReadShard(file, LlmcFormat); }},
      {"text", "text.txt", Just({"\xef\xbb\xbfone\r\n\r\ndeux é\n星"}), ReadDocuments},
      {"json_lines", "text.jsonl",
       Just({R"({"text": "é\n", "id": [1]})", "{\"text\": \"a\"}\r\n\n"}), ReadDocuments},
      {"json_array", "part-0",
       Just({"[\n {\"text\": \"\\ud83d\\\"\", \"a\": [NaN, -Infinity]},\n {}]"}), ReadDocuments},
      {"tsv", "text.tsv",
       Just({"id\ttext\n1\t\"a\n\tb\t\"\"\"\n", std::string("\xff\xfet\0e\0x\0t\0\n\0\xe9\0", 14)}),
       ReadDocuments},
      {"shard_record", "p.starmoe.json",
       Just({R"({"tokenizer": "t", "vocabulary": "0a", "checksum": "ff"})"}),
       [](const Path& file) {
         CommonTokenizer(std::vector{Input(file.parent_path() / "p.bin", MegatronFormat)},
                         std::nullopt);
       }},
      {"inputs", kInputsFile, Just({R"({"data.train": {"name": "a", "fingerprint": "0a"}})"}),
       [](const Path& file) { ReadInputs(file.parent_path()); }},
      {"table", "train.csv",
       Just({"text,other,label\r\n\"a, \"\"b\"\"\nc\",d,yes\r\ne,f,no",
             "Text;Other;Label\na;b;1\nc;d;0\n"}),
       ReadPairs},
      {"glue", "train.tsv",
       Just({"index\tsentence1\tsentence2\tlabel\n0\t\"a\tb\tentailment\n1\tc\td\tnot_"
             "entailment\n"}),
       [](const Path& file) { ReadGlue(*FindGlueTask("rte"), file, Split::kTrain); }},
      {"tokenizer_json", "tokenizer.json", TokenizerDocuments, UseTokenizer},
      {"sentencepiece", "tokenizer.model", SentencePieceFiles, UseTokenizer},
      {"word_pieces", "vocab.txt", Kept({"data/words/vocab.txt"}), UseTokenizer},
      {"model_config", "config.json", Just(ModelConfigs()),
       [](const Path& file) {
         ModelConfig model;
         Fields::Read(ReadHfConfig(HfFolder(file.parent_path())).model, model);
       }},
      {"metrics", kMetricsFile, Kept({"llama/metrics.jsonl"}),
       [](const Path& file) {
         if (ReadScalars(file.parent_path(), 1).entries().empty()) Reject("step 1 is gone");
       }},
      ZeroShot("arc_easy",
               R"({"question": {"stem": "q", "choices": [{"text": "a", "label": "A"}]},)"
               R"( "answerKey": "A"})"),
      ZeroShot("hellaswag", R"({"activity_label": "a [b] c", "ctx_a": "d", "ctx_b": "é", )"
                            R"("endings": ["e [title] f", " g"], "label": "1"})"),
      ZeroShot(
          "race",
          R"({"article": "a", "problems": "[{'question': 'b\\xe9  _  .', 'answer': 'A', )"
          R"('options': ['c']}, {'question': \"d\", 'answer': 'B', 'options': ['e', 'f']}]"})"),
  };
}

}  // namespace

bool Reader::Accepts(const ScratchFolder& folder, std::string_view bytes) const {
  try {
    read(folder.Write(file, bytes));
    return true;
  } catch (const Error& error) {
    if (error.input_at_fault() || error.code() == ErrorCode::kDataLoss) return false;
    throw;
  }
}

const std::vector<Reader>& Readers() {
  static const std::vector<Reader> readers = [] {
    std::vector<Reader> all = OtherReaders();
    std::ranges::move(ImageReaders(), std::back_inserter(all));
    return all;
  }();
  return readers;
}

}  // namespace starmoe
