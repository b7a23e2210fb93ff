#include "tests/support/torch_files.h"

#include <archive.h>
#include <archive_entry.h>

#include "tests/support/files.h"

namespace starmoe {
namespace {

std::string PickledText(const std::string& text) {
  return "X" + Bytes<uint32_t>({static_cast<uint32_t>(text.size())}) + text;
}

std::string EightFloats() { return Bytes<float>({0, 1, 2, 3, 4, 5, 6, 7}); }

}  // namespace

std::string StateDictPickle() {
  const std::string storage = "(" + PickledText("storage") + "ctorch\nFloatStorage\n" +
                              PickledText("0") + PickledText("cpu") + "K\x08tQq\3";
  return "\x80\2ccollections\nOrderedDict\nq\1)R(" + PickledText("rows") +
         "ctorch._utils\n_rebuild_tensor_v2\nq\2(" + storage +
         "K\2K\2K\3\x86K\3K\1\x86\x89h\1)RtR" + PickledText("columns") +
         "h\2(h\3K\2K\3K\2\x86K\1K\3\x86\x89h\1)RtRu}b.";
}

std::string TorchZip(std::string_view pickle, bool deflates) {
  std::string bytes(pickle.size() * 2 + 4096, '\0');
  size_t used = 0;
  archive* zip = archive_write_new();
  archive_write_set_format_zip(zip);
  archive_write_set_options(zip, deflates ? "compression=deflate" : "compression=store");
  archive_write_open_memory(zip, bytes.data(), bytes.size(), &used);
  const auto add = [&](const char* name, std::string_view content) {
    archive_entry* entry = archive_entry_new();
    archive_entry_set_pathname(entry, name);
    archive_entry_set_filetype(entry, AE_IFREG);
    archive_entry_set_size(entry, std::ssize(content));
    archive_write_header(zip, entry);
    archive_write_data(zip, content.data(), content.size());
    archive_entry_free(entry);
  };
  add("model/data.pkl", pickle);
  add("model/data/0", EightFloats());
  archive_write_free(zip);
  return bytes.substr(0, used);
}

std::string TorchLegacy(std::string_view pickle) {
  return "\x80\2\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19.\x80\2M\xe9\3.\x80\2}." +
         std::string(pickle) + "\x80\2]" + PickledText("0") + "a." + Bytes<int64_t>({8}) +
         EightFloats();
}

}  // namespace starmoe
