#include <arrow/array.h>
#include <arrow/extension_type.h>
#include <arrow/memory_pool.h>
#include <arrow/record_batch.h>
#include <arrow/scalar.h>
#include <arrow/util/float16.h>
#include <arrow/visit_array_inline.h>
#include <parquet/arrow/reader.h>
#include <parquet/file_reader.h>
#include <parquet/metadata.h>
#include <parquet/properties.h>
#include <parquet/schema.h>

#include <algorithm>
#include <fstream>
#include <memory>
#include <numeric>
#include <type_traits>
#include <utility>

#include "data/core/parquet_module.h"
#include "engine/base/error.h"
#include "engine/base/git_lfs.h"

namespace starmoe {
namespace {

using Json = nlohmann::json;

constexpr int64_t kBatchRows = 64;  // Few, as a row may be a book.
constexpr int64_t kBufferBytes = 1 << 20;

Json ToJson(const arrow::Array& array, int64_t index);

// Converts one element of an array of any type.
struct Converter {
  int64_t index;
  Json value;

  template <typename Array>
  arrow::Status Visit(const Array& array) {
    using Type = typename Array::TypeClass;
    if constexpr (std::is_same_v<Type, arrow::HalfFloatType>) {
      value = arrow::util::Float16::FromBits(array.Value(index)).ToDouble();
    } else if constexpr (arrow::is_number_type<Type>() || arrow::is_boolean_type<Type>()) {
      value = array.Value(index);
    } else if constexpr (arrow::is_string(Type::type_id) ||
                         Type::type_id == arrow::Type::STRING_VIEW) {
      value = std::string(array.GetView(index));
    } else if constexpr (arrow::is_binary(Type::type_id) ||
                         Type::type_id == arrow::Type::BINARY_VIEW ||
                         Type::type_id == arrow::Type::FIXED_SIZE_BINARY) {
      const std::string_view bytes = array.GetView(index);
      value = Json::binary(std::vector<uint8_t>(bytes.begin(), bytes.end()));
    } else if constexpr (requires { array.value_slice(index); }) {
      value = Json::array();
      for (int64_t i = 0; i < array.value_length(index); ++i) {
        value.push_back(ToJson(*array.values(), array.value_offset(index) + i));
      }
    } else {
      ARROW_ASSIGN_OR_RAISE(const auto scalar, array.GetScalar(index));
      value = scalar->ToString();
    }
    return arrow::Status::OK();
  }

  arrow::Status Visit(const arrow::StructArray& array) {
    value = Json::object();
    for (int i = 0; i < array.num_fields(); ++i) {
      value[array.type()->field(i)->name()] = ToJson(*array.field(i), index);
    }
    return arrow::Status::OK();
  }

  arrow::Status Visit(const arrow::DictionaryArray& array) {
    value = ToJson(*array.dictionary(), array.GetValueIndex(index));
    return arrow::Status::OK();
  }

  arrow::Status Visit(const arrow::ExtensionArray& array) {
    value = ToJson(*array.storage(), index);
    return arrow::Status::OK();
  }
};

Json ToJson(const arrow::Array& array, int64_t index) {
  if (array.IsNull(index)) return nullptr;
  Converter converter{index};
  PARQUET_THROW_NOT_OK(arrow::VisitArrayInline(array, &converter));
  return std::move(converter.value);
}

// Parquet stores each leaf of a nested column apart.
std::vector<int> LeavesOf(const std::vector<std::string>& columns,
                          const parquet::SchemaDescriptor& schema) {
  std::vector<int> all(schema.num_columns()), chosen;
  std::iota(all.begin(), all.end(), 0);
  for (const int leaf : all) {
    if (std::ranges::count(columns, schema.GetColumnRoot(leaf)->name()) > 0) chosen.push_back(leaf);
  }
  return chosen.empty() ? all : chosen;
}

class ArrowRows final : public ParquetRows {
 public:
  ArrowRows(Path file, const std::vector<std::string>& columns) : file_(std::move(file)) {
    try {
      Open(columns);
    } catch (const parquet::ParquetException& error) {
      RejectFile(error);
    }
  }

  int64_t count() const override { return count_; }

  std::optional<Json> Next() override {
    try {
      while (batch_ == nullptr || index_ == batch_->length()) {
        if (!ReadBatch()) return std::nullopt;
      }
      return std::optional<Json>(std::in_place, ToJson(*batch_, index_++));
    } catch (const parquet::ParquetException& error) {
      RejectFile(error);
    }
  }

 private:
  void Open(const std::vector<std::string>& columns) {
    // By default Arrow holds whole row groups, which may be gigabytes; these make it hold pages.
    parquet::ReaderProperties pages(arrow::system_memory_pool());
    pages.enable_buffered_stream();
    pages.set_buffer_size(kBufferBytes);
    pages.set_page_checksum_verification(true);
    parquet::ArrowReaderProperties rows(/*use_threads=*/false);
    rows.set_pre_buffer(false);
    rows.set_batch_size(kBatchRows);

    parquet::arrow::FileReaderBuilder builder;
    PARQUET_THROW_NOT_OK(builder.OpenFile(file_, /*memory_map=*/false, pages));
    builder.memory_pool(arrow::system_memory_pool())->properties(rows);
    PARQUET_ASSIGN_OR_THROW(reader_, builder.Build());
    const auto metadata = reader_->parquet_reader()->metadata();
    count_ = metadata->num_rows();
    std::vector<int> groups(metadata->num_row_groups());
    std::iota(groups.begin(), groups.end(), 0);
    PARQUET_ASSIGN_OR_THROW(
        batches_, reader_->GetRecordBatchReader(groups, LeavesOf(columns, *metadata->schema())));
  }

  bool ReadBatch() {
    PARQUET_ASSIGN_OR_THROW(const auto batch, batches_->Next());
    if (batch == nullptr) {
      if (decoded_ == count_) return false;
      Reject("{} is damaged: it has {} rows, but says {}", file_.string(), decoded_, count_);
    }
    // This checks, among other things, that strings are UTF-8.
    if (const arrow::Status status = batch->ValidateFull(); !status.ok()) {
      Reject("{}, rows {} to {}: {}", file_.string(), decoded_ + 1, decoded_ + batch->num_rows(),
             status.message());
    }
    PARQUET_ASSIGN_OR_THROW(batch_, batch->ToStructArray());
    decoded_ += batch->num_rows();
    index_ = 0;
    return true;
  }

  [[noreturn]] void RejectFile(const std::exception& error) const {
    std::string start(64, '\0');
    std::ifstream(file_, std::ios::binary).read(start.data(), std::ssize(start));
    RejectLfsPointer(file_, start);
    Reject("{} cannot be read as Parquet: {}", file_.string(), error.what());
  }

  Path file_;
  std::unique_ptr<parquet::arrow::FileReader> reader_;
  std::unique_ptr<arrow::RecordBatchReader> batches_;
  std::shared_ptr<arrow::StructArray> batch_;
  int64_t index_ = 0;  // The next row's index in the batch.
  int64_t decoded_ = 0;
  int64_t count_ = 0;
};

}  // namespace
}  // namespace starmoe

starmoe::ParquetRows* StarmoeOpenParquet(const starmoe::Path& file,
                                         const std::vector<std::string>& columns) {
  return new starmoe::ArrowRows(file, columns);
}
