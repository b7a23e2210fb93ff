#include "engine/io/checkpoint.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <cmath>
#include <utility>

#include "engine/base/error.h"
#include "engine/base/hash.h"
#include "engine/io/json_file.h"
#include "engine/io/metrics_log.h"
#include "engine/io/safetensors.h"
#include "engine/io/tensor_transfer.h"
#include "engine/ops/collectives.h"

namespace starmoe {
namespace {

using nlohmann::json;

constexpr int64_t kFormatVersion = 1;
constexpr const char* kManifest = "manifest.json";

std::string Hex(uint64_t hash) { return fmt::format("{:016x}", hash); }

[[noreturn]] void FailDamaged(const Path& file, std::string_view problem) {
  Fail(ErrorCode::kDataLoss, "{} is damaged: {}", file.string(), problem);
}

json FileRecord(const Path& file) {
  return {{"bytes", std::filesystem::file_size(file)}, {"xxh3", Hex(HashFile(file))}};
}

// Writes this rank's files, and returns the manifest's entries for them.
json WriteOwnFiles(const Path& folder, const CheckpointContents& contents, int64_t rank) {
  json own = {{"files", json::object()}, {"tensors", json::object()}};
  for (auto [group, parts] : contents.groups) {
    std::erase_if(parts, [](const auto& entry) {
      return entry.second.is_copy || entry.second.values.size() == 0;
    });
    const std::string file = fmt::format("{}-{:05}.safetensors", group, rank);
    SaveTensors(folder / file, parts, SyncToDisk::kYes);
    own["files"][file] = FileRecord(folder / file);
    for (const auto& [name, part] : parts) {
      own["tensors"][name] = {
          {"shape", std::vector(part.whole.begin(), part.whole.end())},
          {"slice", {{"file", file}, {"first", part.first}, {"count", part.values.size()}}}};
    }
  }
  return own;
}

void AddRank(const json& own, json& manifest) {
  manifest["files"].update(own["files"]);
  for (const auto& [name, record] : own["tensors"].items()) {
    manifest["tensors"][name]["shape"] = record["shape"];
    json& slices = manifest["tensors"][name]["slices"];
    if (slices.is_null()) slices = json::array();
    const auto is_later = [&](const json& slice) {
      return slice["first"] > record["slice"]["first"];
    };
    slices.insert(std::find_if(slices.begin(), slices.end(), is_later), record["slice"]);
  }
}

bool HasFraction(const json& value) {
  return value.is_structured() ? std::any_of(value.begin(), value.end(), HasFraction)
                               : value.is_number_float();
}

void VerifySize(const Path& file, const json& record) {
  if (!std::filesystem::exists(file)) FailDamaged(file, "it is missing");
  const uint64_t bytes = std::filesystem::file_size(file), expected = record.at("bytes");
  if (bytes != expected) FailDamaged(file, fmt::format("it has {} of {} bytes", bytes, expected));
}

void VerifyFile(const Path& file, const json& record) {
  VerifySize(file, record);
  if (record.at("xxh3") != Hex(HashFile(file))) FailDamaged(file, "its checksum is wrong");
}

void WriteManifest(const Path& folder, json manifest) {
  const std::string checksum = Hex(Hash(manifest.dump()));
  manifest["xxh3"] = checksum;
  WriteFileAtomically(folder / kManifest, manifest.dump(1) + "\n");
}

}  // namespace

void WriteCheckpoint(Device& device, const Path& folder, const CheckpointContents& contents) {
  const std::vector<std::string> ranks =
      GatherFromRanks(device, WriteOwnFiles(folder, contents, device.mesh().rank).dump());
  if (!device.mesh().leads()) return;
  json manifest = {{"format", "starmoe-checkpoint"},
                   {"version", kFormatVersion},
                   {"counters", contents.counters}};
  for (const std::string& own : ranks) AddRank(json::parse(own), manifest);
  for (const auto& [name, record] : manifest["files"].items()) VerifySize(folder / name, record);
  if (contents.attach) contents.attach(folder);
  if (!contents.unreported_metrics.empty()) {
    WriteFileAtomically(folder / kMetricsFile, contents.unreported_metrics);
  }
  for (const auto& file : std::filesystem::directory_iterator(folder)) {
    json& record = manifest["files"][file.path().filename().string()];
    if (record.is_null()) record = FileRecord(file.path());
  }
  WriteManifest(folder, std::move(manifest));
}

void MarkReported(const Path& folder, const Counters& counters) {
  json manifest = ReadJsonObject(folder / kManifest);
  manifest.erase("xxh3");
  manifest["files"].erase(kMetricsFile);
  manifest["counters"] = counters;
  WriteManifest(folder, std::move(manifest));
  std::filesystem::remove(folder / kMetricsFile);
}

bool IsCheckpoint(const Path& folder) { return std::filesystem::exists(folder / kManifest); }

Checkpoint::Checkpoint(Path folder, bool verify) : folder_(std::move(folder)) {
  if (!IsCheckpoint(folder_)) FailDamaged(folder_ / kManifest, "it is missing");
  try {
    ReadManifest(verify);
  } catch (const json::exception& error) {
    FailDamaged(folder_ / kManifest, error.what());
  }
}

void Checkpoint::ReadManifest(bool verify) {
  const Path path = folder_ / kManifest;
  const std::string text = ReadFile(path);
  if (IsNestedTooDeeply(text)) FailDamaged(path, "it is nested too deeply");
  json manifest = json::parse(text);
  const json version = manifest.at("version");
  if (!version.is_number_integer()) FailDamaged(path, "its version is no whole number");
  if (version > kFormatVersion) {
    Reject("{} has format version {}, but this release reads up to {}: use a newer starmoe",
           path.string(), version.dump(), kFormatVersion);
  }
  const std::string checksum = manifest.at("xxh3");
  manifest.erase("xxh3");
  if (Hex(Hash(manifest.dump())) != checksum) FailDamaged(path, "its checksum is wrong");
  if (HasFraction(manifest)) FailDamaged(path, "it has a number that is not whole");

  for (const auto& [name, record] : manifest.at("files").items()) {
    if (verify) VerifyFile(folder_ / name, record);
    checksums_[name] = record.at("xxh3");
  }
  manifest.at("counters").get_to(counters_);
  for (const auto& [name, record] : manifest.at("tensors").items()) {
    const std::vector<int64_t> shape = record.at("shape");
    Entry& entry = tensors_[name] = {Shape(shape.begin(), shape.end())};
    const int64_t total = ElementCount(entry.shape);
    int64_t covered = 0;
    for (const json& slice : record.at("slices")) {
      if (slice.at("first") != covered) FailDamaged(path, name + " has a gap");
      entry.slices.push_back({slice.at("file"), covered, slice.at("count")});
      const int64_t count = entry.slices.back().count;
      if (count < 0 || count > total - covered) FailDamaged(path, name + " overflows");
      covered += count;
    }
    if (covered != total) FailDamaged(path, name + " is incomplete");
  }
}

int64_t Checkpoint::Counter(const std::string& name) const {
  if (!counters_.contains(name)) FailDamaged(folder_ / kManifest, "it has no " + name);
  return counters_.at(name);
}

bool Checkpoint::IsIntact(const std::string& file) const {
  return HasFile(file) && std::filesystem::exists(folder_ / file) &&
         checksums_.at(file) == Hex(HashFile(folder_ / file));
}

uint64_t Checkpoint::ModelFingerprint() const {
  uint64_t hash = 0;
  for (const auto& [file, checksum] : checksums_) {
    if (file.starts_with("model-")) hash = Hash(checksum, hash);
  }
  return hash;
}

void Checkpoint::Load(const NamedParts& parts) const {
  std::map<std::string, SafetensorsFile> files;
  for (const auto& [name, part] : parts) {
    if (!Has(name)) Reject("{} has no tensor {}", folder_.string(), name);
    const Entry& entry = tensors_.at(name);
    if (entry.shape != part.whole) {
      Reject("{} is {} in {}, but {} in this model", name, ToString(entry.shape), folder_.string(),
             ToString(part.whole));
    }
    for (const Slice& slice : entry.slices) {
      if (slice.first + slice.count <= part.first) continue;
      if (slice.first >= part.first + part.values.size()) break;
      const SafetensorsFile& file =
          files.try_emplace(slice.file, folder_ / slice.file).first->second;
      const StoredTensor& stored = file.Get(name);
      if (ElementCount(stored.shape) != slice.count) FailDamaged(file.path(), name + " is cut");
      LoadTensor(stored, part, slice.first);
    }
  }
}

}  // namespace starmoe
