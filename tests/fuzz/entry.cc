// libFuzzer's entry points, for the reader that STARMOE_FUZZ_READER names. The last argument is the
// corpus folder. With no reader named, it lists them.

#include <algorithm>
#include <cstdlib>

#include "tests/fuzz/mutation.h"
#include "tests/fuzz/readers.h"

namespace {

const starmoe::Reader* reader;

const starmoe::ScratchFolder& Folder() {
  static const starmoe::ScratchFolder folder;
  return folder;
}

}  // namespace

extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t room);

// NOLINTNEXTLINE(readability-non-const-parameter): libFuzzer's signature.
extern "C" int LLVMFuzzerInitialize(int* argc, char*** argv) {
  const char* name = std::getenv("STARMOE_FUZZ_READER");
  for (const starmoe::Reader& known : starmoe::Readers()) {
    if (name == nullptr) fmt::print("{}\n", known.name);
    if (name != nullptr && known.name == name) reader = &known;
  }
  if (reader == nullptr) std::exit(name == nullptr ? 0 : 2);
  const starmoe::Path corpus = (*argv)[*argc - 1];
  int count = 0;
  for (const std::string& sample : reader->samples(Folder())) {
    if (!std::filesystem::is_directory(corpus)) break;  // One finding is being run again.
    starmoe::WriteFileAtomically(corpus / fmt::format("sample-{}", count++), sample);
  }
  return 0;
}

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t room, unsigned seed) {
  if (seed % 2 == 0) return LLVMFuzzerMutate(data, size, room);
  const std::string changed = starmoe::Mutate({data, data + size}, seed).substr(0, room);
  std::ranges::copy(changed, data);
  return changed.size();
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  reader->Accepts(Folder(), {reinterpret_cast<const char*>(data), size});
  return 0;
}
