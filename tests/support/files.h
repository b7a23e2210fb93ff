#pragma once

#include <gmock/gmock.h>

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "engine/base/error.h"
#include "engine/base/file.h"

namespace starmoe {

// A new folder that is removed with this object.
class ScratchFolder {
 public:
  ScratchFolder();
  ~ScratchFolder();
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;

  const Path& path() const { return path_; }
  Path operator/(std::string_view name) const { return path_ / name; }
  Path Write(std::string_view name, std::string_view content) const;

 private:
  Path path_;
};

template <typename T>
std::string Bytes(const std::vector<T>& values) {
  return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T)};
}

// The root of the checkout.
Path SourceFolder();

// A file under STARMOE_TEST_DATA, or nothing if that is not set.
std::optional<Path> RealData(std::string_view name);

// EXPECT_THAT([&] { ... }, IsRejected("part of the message", "another part"))
template <typename... Parts>
auto IsRejected(const Parts&... parts) {
  return testing::Throws<Error>(
      testing::AllOf(testing::Property(&Error::input_at_fault, true),
                     testing::Property(&Error::what, testing::HasSubstr(parts))...));
}

}  // namespace starmoe
