#include "engine/pytorch/torch_file.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>
#include <vector>

#include "engine/base/error.h"
#include "engine/base/git_lfs.h"
#include "engine/pytorch/pickle.h"
#include "engine/pytorch/stored_zip.h"

namespace starmoe {
namespace {

using Pickled = PickleObject::Kind;
using StateDict = std::map<std::string, StoredTensor, std::less<>>;
using StorageBytes = std::map<std::string_view, std::string_view>;  // By the storage's key.

constexpr size_t kMostDimensions = 8;
constexpr size_t kLongestStorageKey = 64;

// The older format starts with a pickle of this number.
constexpr std::string_view kLegacyMagic = "\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19";

constexpr std::string_view kOrderedDict = "collections.OrderedDict",
                           kRebuildTensor = "torch._utils._rebuild_tensor_v2",
                           kRebuildParameter = "torch._utils._rebuild_parameter";

struct StorageType {
  std::string_view global, dtype;
  int64_t element_bytes;
};

constexpr auto kStorageTypes = std::to_array<StorageType>({{"torch.FloatStorage", "F32", 4},
                                                           {"torch.HalfStorage", "F16", 2},
                                                           {"torch.BFloat16Storage", "BF16", 2},
                                                           {"torch.DoubleStorage", "F64", 8},
                                                           {"torch.LongStorage", "I64", 8},
                                                           {"torch.IntStorage", "I32", 4},
                                                           {"torch.ShortStorage", "I16", 2},
                                                           {"torch.CharStorage", "I8", 1},
                                                           {"torch.ByteStorage", "U8", 1},
                                                           {"torch.BoolStorage", "BOOL", 1}});

constexpr auto kStateDictGlobals = [] {
  std::array<std::string_view, kStorageTypes.size() + 3> globals = {kOrderedDict, kRebuildTensor,
                                                                    kRebuildParameter};
  std::ranges::transform(kStorageTypes, globals.begin() + 3, &StorageType::global);
  return globals;
}();

bool IsCallOf(const PickleObject& object, std::string_view global) {
  return object.kind == Pickled::kCall && object.text == global;
}

const PickleObject& ItemOf(const PickleObject& sequence, size_t index, Pickled kind) {
  if (sequence.kind != Pickled::kSequence || index >= sequence.items.size() ||
      sequence.items[index]->kind != kind) {
    Reject("its pickle is not laid out as torch.save does it");
  }
  return *sequence.items[index];
}

int64_t SizeAt(const PickleObject& sequence, size_t index) {
  const int64_t size = ItemOf(sequence, index, Pickled::kInteger).integer;
  if (size < 0) Reject("its pickle has the size {}", size);
  return size;
}

Shape SizesAt(const PickleObject& sequence, size_t index) {
  const PickleObject& listed = ItemOf(sequence, index, Pickled::kSequence);
  if (listed.items.size() > kMostDimensions) {
    Reject("it has a tensor of {} dimensions", listed.items.size());
  }
  Shape sizes;
  for (size_t i = 0; i < listed.items.size(); ++i) sizes.push_back(SizeAt(listed, i));
  return sizes;
}

struct TorchStorage {
  StorageType type;
  std::string_view key;
  int64_t elements;
};

// The id is ("storage", type, key, device, elements). The older format adds a view, or None.
TorchStorage ReadStorageId(const PickleObject& id) {
  const auto* type =
      std::ranges::find(kStorageTypes, ItemOf(id, 1, Pickled::kGlobal).text, &StorageType::global);
  const std::string_view key = ItemOf(id, 2, Pickled::kText).text;
  if (type == kStorageTypes.end() || key.size() > kLongestStorageKey) {
    Reject("its pickle names a storage wrongly");
  }
  if (id.items.size() > 5) ItemOf(id, 5, Pickled::kNone);
  return {*type, key, SizeAt(id, 4)};
}

bool IsRowMajor(const Shape& shape, const Shape& strides) {
  int64_t expected = 1;
  for (size_t i = shape.size(); i-- > 0; expected *= shape[i]) {
    if (shape[i] != 1 && strides[i] != expected) return false;
  }
  return true;
}

// The arguments are (storage, offset, shape, strides, requires_grad, hooks). A seventh would say
// that the values are to be negated or conjugated.
StoredTensor RebuildTensor(std::string_view name, const PickleObject& arguments,
                           const StorageBytes& storages) {
  const auto [type, key, elements] =
      ReadStorageId(*ItemOf(arguments, 0, Pickled::kPersistentId).operand);
  const auto found = storages.find(key);
  if (found == storages.end()) Reject("the storage of tensor '{}' is missing", name);
  const std::span<const std::byte> bytes = std::as_bytes(std::span(found->second));
  if (std::ssize(bytes) != ElementCount({elements, type.element_bytes})) {
    Reject("the storage of tensor '{}' has {} bytes for {} elements", name, bytes.size(), elements);
  }
  const int64_t first = SizeAt(arguments, 1);
  StoredTensor tensor{std::string(type.dtype), SizesAt(arguments, 2)};
  const Shape strides = SizesAt(arguments, 3);
  if (strides.size() != tensor.shape.size() || arguments.items.size() > 6) {
    Reject("tensor '{}' is not a plain view of its storage", name);
  }
  if (ElementCount(tensor.shape) == 0) return tensor;
  int64_t room = elements - first - 1;  // Elements of the storage after the tensor's last.
  for (size_t i = 0; i < strides.size() && room >= 0; ++i) {
    room -= ElementCount({tensor.shape[i] - 1, strides[i]});
  }
  if (room < 0) Reject("tensor '{}' reaches past its storage", name);
  tensor.bytes =
      bytes.subspan(first * type.element_bytes, (elements - first - room) * type.element_bytes);
  if (!IsRowMajor(tensor.shape, strides)) tensor.strides = strides;
  return tensor;
}

// Keys and values take turns. Python 2 gave an OrderedDict its pairs as an argument.
std::vector<const PickleObject*> EntriesOf(const PickleObject& dict) {
  if (dict.kind == Pickled::kDict) return dict.items;
  if (!IsCallOf(dict, kOrderedDict)) Reject("it holds no dict of tensors");
  std::vector<const PickleObject*> entries;
  if (!dict.operand->items.empty()) {
    for (const PickleObject* pair : ItemOf(*dict.operand, 0, Pickled::kSequence).items) {
      entries.insert(entries.end(),
                     {&ItemOf(*pair, 0, Pickled::kText), &ItemOf(*pair, 1, Pickled::kCall)});
    }
  }
  entries.insert(entries.end(), dict.items.begin(), dict.items.end());
  return entries;
}

StateDict ReadStateDict(const PickleObject& dict, const StorageBytes& storages) {
  const std::vector<const PickleObject*> entries = EntriesOf(dict);
  StateDict tensors;
  for (size_t i = 0; i < entries.size(); i += 2) {
    if (entries[i]->kind != Pickled::kText) Reject("its dict has a key that is not a name");
    const std::string_view name = entries[i]->text;
    const PickleObject* value = entries[i + 1];
    if (IsCallOf(*value, kRebuildParameter)) value = &ItemOf(*value->operand, 0, Pickled::kCall);
    if (!IsCallOf(*value, kRebuildTensor)) Reject("its entry '{}' is not a tensor", name);
    if (!tensors.emplace(name, RebuildTensor(name, *value->operand, storages)).second) {
      Reject("tensor '{}' appears twice", name);
    }
  }
  return tensors;
}

// One folder holds data.pkl, and each storage as data/KEY.
StateDict ReadZipFormat(std::string_view file) {
  const std::map<std::string, std::string_view> members = ReadStoredZip(file);
  std::string_view pickled;
  StorageBytes storages;
  for (const auto& [path, content] : members) {
    const std::string_view name = std::string_view(path).substr(path.find('/') + 1);
    if (name == "data.pkl") pickled = content;
    if (name == "byteorder" && content != "little") Reject("it is not little-endian");
    if (name.starts_with("data/")) storages[name.substr(name.find('/') + 1)] = content;
  }
  if (pickled.empty()) Reject("it has no data.pkl");
  const Pickle pickle(pickled, kStateDictGlobals);
  if (!pickled.empty()) Reject("{} bytes follow its pickle", pickled.size());
  return ReadStateDict(pickle.root(), storages);
}

// After the magic number come four pickles: a version, the writer's machine, the dict, and the
// storages' keys. Then each storage follows its count of elements, always in little-endian order.
StateDict ReadLegacyFormat(std::string_view rest) {
  const Pickle version(rest, {}), machine(rest, {}), dict(rest, kStateDictGlobals), keys(rest, {});
  std::map<std::string_view, int64_t> element_bytes;
  for (const PickleObject& object : dict.objects()) {
    if (object.kind != Pickled::kPersistentId) continue;
    const TorchStorage storage = ReadStorageId(*object.operand);
    element_bytes[storage.key] = storage.type.element_bytes;
  }
  StorageBytes storages;
  for (size_t i = 0; i < keys.root().items.size(); ++i) {
    const std::string_view key = ItemOf(keys.root(), i, Pickled::kText).text;
    if (!element_bytes.contains(key)) Reject("it has a storage that no tensor uses");
    uint64_t elements = 0;
    if (rest.size() < sizeof elements) Reject("it is truncated");
    std::memcpy(&elements, rest.data(), sizeof elements);
    rest.remove_prefix(sizeof elements);
    if (elements > rest.size() / element_bytes[key]) Reject("it is truncated");
    storages[key] = rest.substr(0, elements * element_bytes[key]);
    rest.remove_prefix(storages[key].size());
  }
  if (!rest.empty()) Reject("{} bytes follow its last storage", rest.size());
  return ReadStateDict(dict.root(), storages);
}

StateDict ReadTorchFormat(std::string_view file) {
  if (file.starts_with("PK\3\4")) return ReadZipFormat(file);
  // The protocol's two bytes come first, and from protocol 4 on a frame's nine.
  const size_t at = file.substr(0, 11 + kLegacyMagic.size()).find(kLegacyMagic);
  if (at == std::string_view::npos) Reject("it is in neither format of torch.save");
  return ReadLegacyFormat(file.substr(std::min(at + kLegacyMagic.size() + 1, file.size())));
}

}  // namespace

TorchFile::TorchFile(const Path& path) : file_(path) {
  const std::string_view bytes(reinterpret_cast<const char*>(file_.bytes().data()),
                               file_.bytes().size());
  RejectLfsPointer(path, bytes);
  try {
    tensors_ = ReadTorchFormat(bytes);
  } catch (const Error& error) {
    Reject("{} cannot be read as a PyTorch state dict: {}", path.string(), error.what());
  }
}

}  // namespace starmoe
