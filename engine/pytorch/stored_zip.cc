#include "engine/pytorch/stored_zip.h"

#include <archive.h>
#include <archive_entry.h>

#include <memory>

#include "engine/base/error.h"
#include "engine/io/tensor_transfer.h"

namespace starmoe {
namespace {

// At most this much of the file is in memory at a time.
constexpr size_t kZipBlockBytes = 4 << 20;

[[noreturn]] void RejectZip(archive* zip, std::string_view part) {
  const char* reason = archive_error_string(zip);
  const std::string detail = reason != nullptr ? std::string(": ") + reason : "";
  Reject("its {} is damaged or cut short{}", part, detail.substr(0, detail.find('\n')));
}

// The library compares the CRC after the last block. `rest` is the file from the member's data on.
std::string_view VerifyMember(archive* zip, const std::string& name, std::string_view rest) {
  for (size_t done = 0;;) {
    const void* block = nullptr;
    size_t size = 0;
    la_int64_t offset = 0;
    const int status = archive_read_data_block(zip, &block, &size, &offset);
    if (status == ARCHIVE_EOF) return rest.substr(0, done);
    if (status != ARCHIVE_OK) RejectZip(zip, "member " + name);
    const std::string_view stored = rest.substr(done, size);
    if (stored != std::string_view(static_cast<const char*>(block), size)) {
      Reject("its member {} is compressed, which torch.save never does", name);
    }
    ForgetMappedPages(std::as_bytes(std::span(stored)));
    done += size;
  }
}

}  // namespace

std::map<std::string, std::string_view> ReadStoredZip(std::string_view mapped) {
  const std::unique_ptr<archive, decltype(&archive_read_free)> zip(archive_read_new(),
                                                                   archive_read_free);
  archive_read_support_format_zip_seekable(zip.get());
  if (archive_read_open_memory2(zip.get(), mapped.data(), mapped.size(), kZipBlockBytes) !=
      ARCHIVE_OK) {
    RejectZip(zip.get(), "zip archive");
  }
  std::map<std::string, std::string_view> members;
  for (size_t end = 0;;) {
    archive_entry* entry = nullptr;
    const int status = archive_read_next_header(zip.get(), &entry);
    if (status == ARCHIVE_EOF) return members;
    if (status != ARCHIVE_OK || archive_entry_pathname(entry) == nullptr) {
      RejectZip(zip.get(), "zip archive");
    }
    const std::string name = archive_entry_pathname(entry);
    const auto start = static_cast<size_t>(archive_filter_bytes(zip.get(), 0));
    // Members that overlap could have the same bytes checked any number of times.
    if (start < end || start > mapped.size()) Reject("its member {} is misplaced", name);
    const std::string_view content = VerifyMember(zip.get(), name, mapped.substr(start));
    if (!members.emplace(name, content).second) Reject("it has the member {} twice", name);
    end = start + content.size();
  }
}

}  // namespace starmoe
