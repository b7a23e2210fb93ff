#include <arrow/io/file.h>
#include <arrow/json/from_string.h>
#include <arrow/table.h>
#include <gmock/gmock.h>
#include <parquet/arrow/writer.h>

#include "data/glue/glue.h"
#include "data/labelled/table.h"
#include "tests/support/files.h"

namespace starmoe {
namespace {

using testing::ElementsAre;
using testing::FieldsAre;

// Writes a table with the columns of the hub's pair tasks.
void WritePairs(const Path& file, const std::shared_ptr<arrow::DataType>& label, const char* rows) {
  const arrow::FieldVector fields = {
      arrow::field("sentence1", arrow::utf8()), arrow::field("sentence2", arrow::utf8()),
      arrow::field("label", label), arrow::field("idx", arrow::int32())};
  const auto array = *arrow::json::ArrayFromJSONString(arrow::struct_(fields), rows);
  PARQUET_THROW_NOT_OK(parquet::arrow::WriteTable(
      **arrow::Table::FromChunkedStructArray(std::make_shared<arrow::ChunkedArray>(array)),
      arrow::default_memory_pool(), *arrow::io::FileOutputStream::Open(file)));
}

TEST(LabelledParquet, TheHubsGlue) {
  const ScratchFolder folder;
  WritePairs(folder.Write("rte/validation-00000-of-00001.parquet", ""), arrow::int64(),
             R"([["a", "b", 1, 4]])");
  WritePairs(folder.Write("stsb/test-00000-of-00001.parquet", ""), arrow::float32(),
             R"([["a", "b", -1, 0]])");
  EXPECT_THAT(ReadGlue(*FindGlueTask("rte"), folder.path(), Split::kDev).examples,
              ElementsAre(FieldsAre("a", "b", 1, "4")));
  EXPECT_FALSE(ReadGlue(*FindGlueTask("stsb"), folder.path(), Split::kTest).has_targets);
}

TEST(LabelledParquet, NanIsAMissingLabel) {
  const ScratchFolder folder;
  const Path file = folder / "a.parquet";
  WritePairs(file, arrow::float64(), R"([["a", "b", 1, 0], ["c", "d", NaN, 1]])");
  EXPECT_THAT([&] { ReadTable({file}, {.texts = {"Sentence1"}}, Targets::kRequired); },
              IsRejected("a.parquet, row 2: the label is missing"));
}

}  // namespace
}  // namespace starmoe
