#include <arrow/array.h>
#include <arrow/array/builder_binary.h>
#include <arrow/io/file.h>
#include <arrow/json/from_string.h>
#include <arrow/table.h>
#include <gtest/gtest.h>
#include <parquet/arrow/writer.h>

#include "data/tables/records.h"
#include "tests/support/files.h"

namespace starmoe {
namespace {

using Json = nlohmann::json;

class Parquet : public testing::Test {
 protected:
  Path Write(const std::shared_ptr<arrow::Array>& rows) const {
    const arrow::StructArray columns(rows->data());
    const auto table = arrow::Table::Make(arrow::schema(rows->type()->fields()), columns.fields());
    Path file = folder.Write("rows.PARQUET", "");
    PARQUET_THROW_NOT_OK(parquet::arrow::WriteTable(
        *table, arrow::default_memory_pool(), *arrow::io::FileOutputStream::Open(file),
        /*chunk_size=*/100, parquet::WriterProperties::Builder().enable_page_checksum()->build(),
        parquet::ArrowWriterProperties::Builder().store_schema()->build()));
    return file;
  }

  Path Write(const arrow::FieldVector& columns, const Json& rows) const {
    return Write(*arrow::json::ArrayFromJSONString(arrow::struct_(columns), rows.dump()));
  }

  static Json Read(const Path& file, const std::vector<std::string>& columns = {}) {
    RecordReader reader(file, columns);
    Json rows = Json::array();
    while (const auto row = reader.Next()) rows.push_back(*row);
    return rows;
  }

  ScratchFolder folder;
};

TEST_F(Parquet, NestsFreelyOverBatchesAndRowGroups) {
  using arrow::field;
  const auto choices = arrow::struct_({field("text", arrow::list(arrow::large_utf8())),
                                       field("pair", arrow::fixed_size_list(arrow::int8(), 2))});
  const auto problems = arrow::large_list(
      arrow::struct_({field("right", arrow::boolean()), field("score", arrow::float32())}));
  Json rows = Json::array();
  for (int i = 0; i < 250; ++i) {
    Json& row = rows.emplace_back();
    row["id"] = i % 7 == 0 ? Json() : Json(UINT64_MAX - i);
    row["choices"]["text"] = std::vector(i % 4, "星" + std::to_string(i));
    row["choices"]["pair"] = {i % 100, -1};
    row["problems"] =
        i % 5 == 0 ? Json() : Json{{{"right", i % 2 == 0}, {"score", i / 4.}}, nullptr};
    row["kind"] = i % 3 == 0 ? "a" : "";
    row["nothing"] = nullptr;
  }
  const Path file =
      Write({field("id", arrow::uint64()), field("choices", choices), field("problems", problems),
             field("kind", arrow::dictionary(arrow::int32(), arrow::utf8())),
             field("nothing", arrow::null())},
            rows);
  EXPECT_EQ(Read(file), rows);
  EXPECT_EQ(Read(file, {"absent"}), rows);
  EXPECT_EQ(Read(file, {"kind", "absent", "choices"}).at(249),
            (Json{{"kind", "a"}, {"choices", rows[249]["choices"]}}));

  RecordReader reader(file);
  for (int i = 0; i < 130; ++i) reader.Next();
  EXPECT_EQ(reader.Location(), file.string() + ", row 130");
}

TEST_F(Parquet, GivesTypesThatJsonLacks) {
  using arrow::field;
  const Path file = Write({field("bytes", arrow::binary()), field("day", arrow::date32()),
                           field("price", arrow::decimal128(5, 2)), field("half", arrow::float16()),
                           field("map", arrow::map(arrow::utf8(), arrow::int32()))},
                          Json::parse(R"([["ab", 31, "1.50", 0.25, [["k", 1]]]])"));
  Json expected = Json::parse(
      R"({"day": "1970-02-01", "price": "1.50", "half": 0.25, "map": [{"key": "k", "value": 1}]})");
  expected["bytes"] = Json::binary({'a', 'b'});
  EXPECT_EQ(Read(file).at(0), expected);
  EXPECT_EQ(Read(Write({field("text", arrow::utf8())}, Json::array())), Json::array());
}

TEST_F(Parquet, RejectsDamage) {
  const arrow::FieldVector columns = {arrow::field("text", arrow::utf8())};
  const std::string whole = ReadFile(Write(columns, Json::parse(R"([["one word"]])")));
  std::string changed = whole;
  changed[whole.find("word")] = 'c';
  for (const std::string& bad : {std::string(), whole.substr(0, whole.size() - 1), changed}) {
    EXPECT_THAT([&] { Read(folder.Write("bad.parquet", bad)); }, IsRejected("bad.parquet"));
  }
  EXPECT_THAT([&] { Read(folder.Write("bad.parquet", changed)); }, IsRejected("checksum"));
  const Path pointer = folder.Write(
      "lfs.parquet", "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n");
  EXPECT_THAT([&] { Read(pointer); }, IsRejected("lfs.parquet is a Git LFS pointer"));
  arrow::StringBuilder strings;
  PARQUET_THROW_NOT_OK(strings.AppendValues(std::vector<std::string>{"", "caf\xe9"}));
  const Path latin = Write(*arrow::StructArray::Make({*strings.Finish()}, columns));
  EXPECT_THAT([&] { Read(latin); }, IsRejected("rows.PARQUET, rows 1 to 2", "UTF8"));
}

}  // namespace
}  // namespace starmoe
