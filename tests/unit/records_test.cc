#include "data/tables/records.h"

#include <gtest/gtest.h>

#include "engine/io/json_file.h"
#include "tests/support/files.h"

namespace starmoe {
namespace {

using Json = nlohmann::json;

TEST(Records, JsonLinesKeepTheirLineNumbers) {
  const ScratchFolder folder;
  const Path file = folder.Write("a.txt", "\xef\xbb\xbf{\"a\": [1, {\"b\": null}]}\r\n \r\n{}\n\n");
  RecordReader reader(file, {"a"});
  EXPECT_EQ(reader.Next().value_or(0), Json::parse(R"({"a": [1, {"b": null}]})"));
  EXPECT_EQ(reader.Location(), file.string() + ":1");
  EXPECT_EQ(reader.Next().value_or(0), Json::object());
  EXPECT_FALSE(reader.Next().has_value());
  EXPECT_EQ(reader.Location(), file.string() + ":3");
}

TEST(Records, RefusesWhatIsNoObject) {
  const ScratchFolder folder;
  EXPECT_THAT([&] { RecordReader(folder.Write("a.json", "\n[1]")).Next(); },
              IsRejected("a.json:2", "a JSON object"));
  EXPECT_THAT([&] { RecordReader(folder / "none.parquet"); }, IsRejected("open", "none.parquet"));
  EXPECT_THAT([&] { RecordReader(folder.Write("a.parquet", "{}")); },
              IsRejected("a.parquet", "Parquet"));
}

TEST(Records, NestingIsLimitedButBracketsInTextDoNotCount) {
  const auto nested = [](int levels) {
    return R"({"t": "\")" + std::string(99, '[') + R"(", "a": )" + std::string(levels - 1, '[') +
           std::string(levels - 1, ']') + "}";
  };
  const ScratchFolder folder;
  EXPECT_TRUE(RecordReader(folder.Write("a.jsonl", nested(64))).Next().has_value());
  EXPECT_TRUE(ReadJsonObject(folder / "a.jsonl").contains("a"));
  const Path deep = folder.Write("b.jsonl", nested(65));
  EXPECT_THAT([&] { RecordReader(deep).Next(); }, IsRejected("b.jsonl:1", "64 levels"));
  EXPECT_THAT([&] { ReadJsonObject(deep); }, IsRejected("b.jsonl", "64 levels"));
}

}  // namespace
}  // namespace starmoe
