#include "engine/io/safetensors.h"

#include <fcntl.h>
#include <nlohmann/json.hpp>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <limits>
#include <optional>
#include <utility>

#include "engine/base/error.h"
#include "engine/base/git_lfs.h"
#include "engine/base/portable.h"

namespace starmoe {
namespace {

static_assert(std::endian::native == std::endian::little);

using Json = nlohmann::json;
using Tensors = std::map<std::string, StoredTensor, std::less<>>;

constexpr uint64_t kMaxHeaderBytes = 100'000'000;  // The format's own limit.
constexpr int kMaxHeaderDepth = 3;                 // Header, tensor, shape.
constexpr std::string_view kMetadata = "__metadata__";

// Returns nothing for an unknown type: such tensors do not keep the rest of a file from being read.
std::optional<int64_t> ElementSize(std::string_view dtype) {
  if (dtype == "BOOL" || dtype == "U8" || dtype == "I8" || dtype == "F8_E4M3" ||
      dtype == "F8_E5M2" || dtype == "F8_E8M0") {
    return 1;
  }
  if (dtype == "U16" || dtype == "I16" || dtype == "F16" || dtype == "BF16") return 2;
  if (dtype == "U32" || dtype == "I32" || dtype == "F32") return 4;
  if (dtype == "U64" || dtype == "I64" || dtype == "F64") return 8;
  return std::nullopt;
}

Shape ParseSizes(const std::string& name, const Json& entry, const char* key) {
  const auto is_size = [](const Json& value) {
    return value.is_number_unsigned() &&
           value.get<uint64_t>() <= uint64_t{std::numeric_limits<int64_t>::max()};
  };
  const auto list = entry.find(key);
  if (list == entry.end() || !list->is_array() ||
      !std::all_of(list->begin(), list->end(), is_size)) {
    Reject("tensor '{}' needs '{}', a list of sizes", name, key);
  }
  Shape sizes;
  for (const Json& size : *list) sizes.push_back(size.get<int64_t>());
  return sizes;
}

StoredTensor ParseTensor(const std::string& name, const Json& entry,
                         std::span<const std::byte> data) {
  StoredTensor tensor{entry.at("dtype").get<std::string>(), ParseSizes(name, entry, "shape")};
  const Shape offsets = ParseSizes(name, entry, "data_offsets");
  if (offsets.size() != 2 || offsets[0] > offsets[1]) {
    Reject("tensor '{}' has the data offsets {}", name, ToString(offsets));
  }
  if (offsets[1] > std::ssize(data)) {
    Reject("it is truncated: tensor '{}' ends at byte {} of {}", name, offsets[1], data.size());
  }
  const int64_t bytes = offsets[1] - offsets[0];
  const int64_t count = ElementCount(tensor.shape);
  if (const auto size = ElementSize(tensor.dtype);
      size && (bytes % *size != 0 || bytes / *size != count)) {
    Reject("tensor '{}' is {} {} but has {} bytes", name, tensor.dtype, ToString(tensor.shape),
           bytes);
  }
  tensor.bytes = data.subspan(offsets[0], bytes);
  return tensor;
}

// Takes each entry as the parser ends it, which finds repeated names and stops deep nesting early.
Tensors ParseHeader(std::string_view header, std::span<const std::byte> data) {
  using Event = Json::parse_event_t;
  Tensors tensors;
  std::string name;
  const Json rest = Json::parse(header, [&](int depth, Event event, Json& value) {
    if (depth > kMaxHeaderDepth || (depth > 1 && event == Event::object_start)) {
      Reject("its header is nested too deeply");
    }
    if (depth != 1 || event == Event::object_start) return true;
    if (event == Event::key) {
      name = value.get<std::string>();
      return true;
    }
    if (name == kMetadata) return false;
    if (event != Event::object_end) Reject("its header holds something other than tensors");
    if (!tensors.emplace(name, ParseTensor(name, value, data)).second) {
      Reject("tensor '{}' appears twice", name);
    }
    return false;
  });
  if (!rest.is_object()) Reject("its header is not a JSON object");
  return tensors;
}

void CheckTensorsFill(const Tensors& tensors, std::span<const std::byte> data) {
  std::vector<std::pair<int64_t, int64_t>> extents;
  for (const auto& [name, tensor] : tensors) {
    extents.emplace_back(tensor.bytes.data() - data.data(), std::ssize(tensor.bytes));
  }
  extents.emplace_back(std::ssize(data), 0);
  std::ranges::sort(extents);
  int64_t end = 0;
  for (const auto& [offset, size] : extents) {
    if (offset != end) Reject("its tensors overlap or leave a gap at byte {} of the data", end);
    end += size;
  }
}

Tensors Parse(std::span<const std::byte> file) {
  uint64_t length = 0;
  if (file.size() < sizeof length) Reject("it is truncated: it has {} bytes", file.size());
  std::memcpy(&length, file.data(), sizeof length);
  file = file.subspan(sizeof length);
  if (length > kMaxHeaderBytes) {
    Reject("its header claims {} bytes, and the limit is {}", length, kMaxHeaderBytes);
  }
  if (length > file.size()) Reject("it is truncated within its header");
  const auto data = file.subspan(length);
  Tensors tensors = ParseHeader({reinterpret_cast<const char*>(file.data()), length}, data);
  CheckTensorsFill(tensors, data);
  return tensors;
}

float WidenF16(uint16_t half) {
  const uint32_t sign = (half & 0x8000U) << 16;
  const uint32_t magnitude = (half & 0x7fffU) << 13;
  if ((half & 0x7c00U) == 0x7c00U) return std::bit_cast<float>(sign | 0x7f800000U | magnitude);
  // Subnormal halves are converted as integers, as the processor may flush subnormal floats.
  const float value = (half & 0x7c00U) == 0 ? static_cast<float>(half & 0x3ffU) * 0x1p-24F
                                            : std::bit_cast<float>(magnitude + (112U << 23));
  return std::bit_cast<float>(sign | std::bit_cast<uint32_t>(value));
}

// Where an element, counted in row-major order, lies in a tensor that has strides.
int64_t StridedOffset(const StoredTensor& tensor, int64_t index) {
  int64_t offset = 0;
  for (size_t i = tensor.shape.size(); i-- > 0; index /= tensor.shape[i]) {
    offset += index % tensor.shape[i] * tensor.strides[i];
  }
  return offset;
}

template <typename Stored, typename Widen>
void ReadAs(const StoredTensor& tensor, int64_t first, std::span<float> out, Widen widen) {
  const int64_t size = std::ssize(out);
  const int64_t count = tensor.strides.empty() ? std::ssize(tensor.bytes) / int64_t{sizeof(Stored)}
                                               : ElementCount(tensor.shape);
  STARMOE_CHECK(first >= 0 && first + size <= count, "{} elements from {} of {}", size, first,
                ToString(tensor.shape));
  const auto read = [&, data = tensor.bytes.data()](int64_t offset) {
    Stored element;
    std::memcpy(&element, data + offset * sizeof element, sizeof element);
    return widen(element);
  };
  if (tensor.strides.empty()) {
    for (int64_t i = 0; i < size; ++i) out[i] = read(first + i);
  } else {
    for (int64_t i = 0; i < size; ++i) out[i] = read(StridedOffset(tensor, first + i));
  }
}

}  // namespace

SafetensorsFile::SafetensorsFile(const Path& path) : path_(path), file_(path) {
  RejectLfsPointer(path,
                   {reinterpret_cast<const char*>(file_.bytes().data()), file_.bytes().size()});
  try {
    tensors_ = Parse(file_.bytes());
    for (auto& [name, tensor] : tensors_) tensor.mapping = file_.bytes();
  } catch (const Error& error) {
    Reject("{} is not a valid safetensors file: {}", path.string(), error.what());
  } catch (const Json::exception& error) {
    Reject("{} is not a valid safetensors file: {}", path.string(), error.what());
  }
}

const StoredTensor& SafetensorsFile::Get(std::string_view name) const {
  const auto entry = tensors_.find(name);
  if (entry == tensors_.end()) Reject("{} has no tensor '{}'", path_.string(), name);
  return entry->second;
}

bool HoldsFloats(const StoredTensor& tensor) {
  return tensor.dtype == "F32" || tensor.dtype == "BF16" || tensor.dtype == "F16";
}

void ReadFloats(const StoredTensor& tensor, int64_t first, std::span<float> out) {
  if (tensor.dtype == "F32") {
    ReadAs<float>(tensor, first, out, std::identity());
  } else if (tensor.dtype == "BF16") {
    ReadAs<BF16>(tensor, first, out, [](BF16 value) { return static_cast<float>(value); });
  } else if (tensor.dtype == "F16") {
    ReadAs<uint16_t>(tensor, first, out, WidenF16);
  } else {
    Reject("a tensor is stored as {}; only F32, F16 and BF16 can be read", tensor.dtype);
  }
}

SafetensorsWriter::SafetensorsWriter(const Path& path, const std::vector<Entry>& entries)
    : path_(path), file_(path, O_WRONLY | O_CREAT | O_TRUNC, "write") {
  Json header;
  header[std::string(kMetadata)]["format"] = "pt";
  for (const Entry& entry : entries) {
    STARMOE_CHECK(!header.contains(entry.name), "'{}' is named twice", entry.name);
    const int64_t begin = next_of_entry_[entry.name] = missing_bytes_;
    missing_bytes_ += ElementCount(entry.shape) * SizeOf(entry.dtype);
    header[entry.name] = {{"dtype", ByDType(entry.dtype, "F32", "BF16", "I32")},
                          {"shape", std::vector(entry.shape.begin(), entry.shape.end())},
                          {"data_offsets", {begin, missing_bytes_}}};
  }
  std::string text = header.dump();
  const uint64_t length = RoundUp(std::ssize(text), 8);  // Aligns the data.
  text.resize(length, ' ');
  WriteAt(next_, std::as_bytes(std::span(&length, 1)));
  WriteAt(next_, std::as_bytes(std::span(text)));
  for (auto& [name, next] : next_of_entry_) next += next_;
}

void SafetensorsWriter::WriteAt(int64_t& offset, std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    const ssize_t count = pwrite(file_.get(), bytes.data(), bytes.size(), offset);
    if (count < 0 && errno != EINTR) FailOnFile("write", path_);
    if (count <= 0) continue;
    bytes = bytes.subspan(count);
    offset += count;
  }
}

void SafetensorsWriter::Append(std::string_view entry, std::span<const std::byte> bytes) {
  const auto found = next_of_entry_.find(entry);
  STARMOE_CHECK(found != next_of_entry_.end(), "there is no entry '{}'", entry);
  WriteAt(found->second, bytes);
  missing_bytes_ -= std::ssize(bytes);
}

void SafetensorsWriter::Append(std::span<const std::byte> bytes) {
  STARMOE_CHECK(std::ssize(bytes) <= missing_bytes_, "more data than the entries hold");
  WriteAt(next_, bytes);
  missing_bytes_ -= std::ssize(bytes);
}

void SafetensorsWriter::Finish() {
  STARMOE_CHECK(missing_bytes_ == 0, "{} bytes never came", missing_bytes_);
  if (fsync(file_.get()) != 0) FailOnFile("write", path_);
}

}  // namespace starmoe
