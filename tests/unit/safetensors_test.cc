#include "engine/io/safetensors.h"

#include <gtest/gtest.h>

#include <array>
#include <cmath>
#include <limits>
#include <string>
#include <vector>

#include "tests/support/files.h"

namespace starmoe {
namespace {

using testing::ElementsAre;

std::string Safetensors(const std::string& header, const std::string& data) {
  const uint64_t length = header.size();
  return std::string(reinterpret_cast<const char*>(&length), 8) + header + data;
}

std::vector<float> Floats(const StoredTensor& tensor, int64_t first, int64_t count) {
  std::vector<float> values(count);
  ReadFloats(tensor, first, values);
  return values;
}

Path WriteExample(const ScratchFolder& folder) {
  const std::array halves = {BF16(1), BF16(-2), BF16(0.5F)};
  const std::array floats = {1.F, 2.F, 3.F, 4.F, 5.F, 6.F, 7.F};
  Path path = folder / "model.safetensors";
  SafetensorsWriter writer(path, {{"z", DType::kBF16, {3}},
                                  {"empty", DType::kI32, {0, 4}},
                                  {"a", DType::kF32, {2, 3}},
                                  {"scalar", DType::kF32, {}}});
  writer.Append(std::as_bytes(std::span(halves)));
  writer.Append(std::as_bytes(std::span(floats)).first(5));
  writer.Append(std::as_bytes(std::span(floats)).subspan(5));
  writer.Finish();
  return path;
}

TEST(Safetensors, ReadsWhatItWrote) {
  const ScratchFolder folder;
  const SafetensorsFile file(WriteExample(folder));
  EXPECT_EQ(file.tensors().size(), 4U);
  EXPECT_THAT(Floats(file.Get("z"), 0, 3), ElementsAre(1, -2, 0.5));
  EXPECT_THAT(file.Get("a").shape, ElementsAre(2, 3));
  EXPECT_THAT(Floats(file.Get("a"), 2, 3), ElementsAre(3, 4, 5));
  EXPECT_THAT(Floats(file.Get("scalar"), 0, 1), ElementsAre(7));
  EXPECT_THROW(Floats(file.Get("a"), 4, 3), Error);
  EXPECT_THAT([&] { Floats(file.Get("empty"), 0, 0); }, IsRejected("I32"));
  EXPECT_THAT([&] { file.Get("b"); }, IsRejected("model.safetensors", "'b'"));
}

TEST(Safetensors, WidensF16) {
  const auto halves = std::to_array<uint16_t>({0x3c00, 0xc100, 0x7bff, 1, 0x83ff, 0xfc00, 0x7e00});
  const StoredTensor tensor{"F16", {7}, std::as_bytes(std::span(halves))};
  EXPECT_THAT(Floats(tensor, 0, 6), ElementsAre(1, -2.5, 65504, 0x1p-24, -1023 * 0x1p-24,
                                                -std::numeric_limits<float>::infinity()));
  EXPECT_TRUE(std::isnan(Floats(tensor, 6, 1)[0]));
}

TEST(Safetensors, WriterNoticesTheWrongAmountOfData) {
  const ScratchFolder folder;
  SafetensorsWriter writer(folder / "x", {{"a", DType::kF32, {1}}});
  EXPECT_THROW(writer.Append(std::array<std::byte, 5>{}), Error);
  EXPECT_THROW(writer.Finish(), Error);
}

TEST(Safetensors, RejectsEveryTruncation) {
  const ScratchFolder folder;
  const std::string whole = ReadFile(WriteExample(folder));
  for (size_t size = 0; size < whole.size(); ++size) {
    EXPECT_THAT([&] { SafetensorsFile(folder.Write("cut", whole.substr(0, size))); },
                IsRejected("cut", "truncated"));
  }
}

TEST(Safetensors, RejectsMalformedHeaders) {
  const ScratchFolder folder;
  const auto entry = [](const std::string& shape, const std::string& offsets) {
    return R"({"dtype":"F32","shape":)" + shape + R"(,"data_offsets":)" + offsets + "}";
  };
  const std::string good = entry("[2]", "[0,8]");
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"{", "parse error"},
      {"7", "not a JSON object"},
      {R"({"a":1})", "other than tensors"},
      {R"({"a":{}})", "dtype"},
      {R"({"a":{"shape":)" + std::string(100000, '['), "nested"},
      {R"({"a":{"shape":{}}})", "nested"},
      {R"({"a":)" + entry("[3]", "[0,8]") + "}", "has 8 bytes"},
      {R"({"a":)" + entry("[-2]", "[0,8]") + "}", "'shape'"},
      {R"({"a":)" + entry("[4294967296,4294967296]", "[0,0]") + "}", "no tensor can"},
      {R"({"a":)" + entry("[2]", "[8,0]") + "}", "offsets"},
      {R"({"a":)" + entry("[1]", "[0,4]") + "}", "gap"},
      {R"({"a":)" + good + R"(,"b":)" + good + "}", "overlap"},
      {R"({"a":)" + good + R"(,"a":)" + good + "}", "twice"}};
  for (const auto& bad : cases) {
    const Path path = folder.Write("bad", Safetensors(bad.first, "12345678"));
    EXPECT_THAT([&] { SafetensorsFile{path}; }, IsRejected(path.string(), bad.second));
  }
  EXPECT_THAT([&] { SafetensorsFile(folder.Write("pointer", "version https://git-lfs")); },
              IsRejected("pointer", "limit"));
}

}  // namespace
}  // namespace starmoe
