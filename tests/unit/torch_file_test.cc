// tests/parity compares the reader with files that PyTorch wrote.

#include "engine/pytorch/torch_file.h"

#include <absl/strings/str_replace.h>
#include <gmock/gmock.h>

#include "tests/support/files.h"
#include "tests/support/torch_files.h"

namespace starmoe {
namespace {

// The elements of every tensor, in the order of their names.
std::vector<float> ReadTorchValues(std::string_view bytes) {
  static const ScratchFolder folder;
  const TorchFile file(folder.Write("pytorch_model.bin", bytes));
  std::vector<float> values;
  for (const auto& [name, tensor] : file.tensors()) {
    values.resize(values.size() + ElementCount(tensor.shape));
    ReadFloats(tensor, 0, std::span(values).last(ElementCount(tensor.shape)));
  }
  return values;
}

TEST(TorchFile, ReadsViewsOfOneStorageInBothFormats) {
  for (const std::string& file : {TorchZip(StateDictPickle()), TorchLegacy(StateDictPickle())}) {
    EXPECT_THAT(ReadTorchValues(file), testing::ElementsAre(2, 5, 3, 6, 4, 7, 2, 3, 4, 5, 6, 7));
  }
}

TEST(TorchFile, NoDamageToAZipGivesOtherValues) {
  const std::string whole = TorchZip(StateDictPickle());
  const std::vector<float> expected = ReadTorchValues(whole);
  for (size_t at = 0; at < whole.size(); ++at) {
    std::string damaged = whole;
    damaged[at] ^= static_cast<char>(1 << at % 8);
    try {
      EXPECT_EQ(ReadTorchValues(damaged), expected) << at;
    } catch (const Error& error) {
      EXPECT_TRUE(error.input_at_fault()) << at;
    }
  }
}

TEST(TorchFile, RefusesByName) {
  const std::string pickle = StateDictPickle(), zip = TorchZip(pickle);
  const auto with = [&](const char* from, const char* to) {
    return TorchZip(absl::StrReplaceAll(pickle, {{from, to}}));
  };
  const std::vector<std::pair<std::string, std::string>> cases = {
      {TorchZip("\x80\2cos\ngetcwd\n)R."), "os.getcwd"},
      {TorchLegacy("\x80\4\x8c\2os\x8c\6getcwd\x93)R."), "os.getcwd"},
      {TorchZip("(ios\ngetcwd\n."), "opcode 0x69"},
      {TorchZip("}U\5epochK\3s."), "'epoch' is not a tensor"},
      {TorchZip("]q\1h\1a."), "no dict of tensors"},
      {TorchZip(pickle + "."), "1 bytes follow"},
      {TorchZip(pickle, /*deflates=*/true), "compressed"},
      {with("K\2K\2K\3", "K\3K\2K\3"), "'rows' reaches past"},
      {with("K\x08t", "K\x09t"), "32 bytes for 9 elements"},
      {zip.substr(0, zip.size() / 2), "cut short"},
      {TorchLegacy(pickle) + "x", "1 bytes follow"},
      {TorchLegacy(pickle).substr(0, TorchLegacy(pickle).size() - 1), "truncated"},
      {"", "neither format"},
      {"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"}};
  for (const auto& refusal : cases) {
    EXPECT_THAT([&] { ReadTorchValues(refusal.first); },
                IsRejected("pytorch_model.bin", refusal.second));
  }
}

}  // namespace
}  // namespace starmoe
