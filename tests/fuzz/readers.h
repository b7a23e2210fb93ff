#pragma once

#include <functional>
#include <string>
#include <vector>

#include "tests/support/files.h"

namespace starmoe {

// One kind of file that users bring, and the code that reads it.
struct Reader {
  std::string name;
  std::string file;  // The name that the bytes are saved under.
  // Returns good files. It may put others that they need into the folder.
  std::function<std::vector<std::string>(const ScratchFolder&)> samples;
  // Reads the file, and uses what it has read.
  std::function<void(const Path&)> read;

  // False if the bytes are refused as bad input. Any other exception is a bug, and passes through.
  bool Accepts(const ScratchFolder& folder, std::string_view bytes) const;
};

const std::vector<Reader>& Readers();

}  // namespace starmoe
