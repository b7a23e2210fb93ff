#include "tests/support/files.h"

#include <cstdlib>
#include <string>

namespace starmoe {

ScratchFolder::ScratchFolder() {
  // The space keeps every test honest about paths.
  std::string pattern = std::filesystem::temp_directory_path() / "starmoe test XXXXXX";
  if (mkdtemp(pattern.data()) == nullptr) FailOnFile("create", pattern);
  path_ = pattern;
}

ScratchFolder::~ScratchFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

Path ScratchFolder::Write(std::string_view name, std::string_view content) const {
  Path file = path_ / name;
  std::filesystem::create_directories(file.parent_path());
  OutputFile(file).Write(content);
  return file;
}

Path SourceFolder() { return STARMOE_SOURCE_FOLDER; }

std::optional<Path> RealData(std::string_view name) {
  const char* root = std::getenv("STARMOE_TEST_DATA");
  if (root == nullptr) return std::nullopt;
  return Path(root) / name;
}

}  // namespace starmoe
