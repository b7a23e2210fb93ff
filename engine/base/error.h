#pragma once

#include <fmt/format.h>

#include <stdexcept>
#include <string>
#include <utility>

namespace starmoe {

enum class ErrorCode {
  kInvalidArgument,    // The user's input is wrong.
  kNotFound,           // A file or model that the user named does not exist.
  kResourceExhausted,  // The job needs more memory than there is.
  kDataLoss,           // A stored file is damaged.
  kUnavailable,        // The system or a server refused.
  kCancelled,          // Another rank has failed.
  kAborted,            // The work cannot go on, as when training diverges.
  kUnimplemented,      // This build or a library cannot do it.
  kInternal,           // The mistake is in the code.
};

// The one exception type. Its message names the key, file or shapes at fault.
class Error : public std::runtime_error {
 public:
  Error(ErrorCode code, const std::string& message) : std::runtime_error(message), code_(code) {}

  ErrorCode code() const { return code_; }

  int exit_status() const { return input_at_fault() ? 2 : 1; }

  // Whether the user can mend it by changing the recipe, the arguments or the files they name.
  bool input_at_fault() const {
    return code_ == ErrorCode::kInvalidArgument || code_ == ErrorCode::kNotFound ||
           code_ == ErrorCode::kResourceExhausted;
  }

 private:
  ErrorCode code_;
};

template <typename... Args>
[[noreturn]] void Fail(ErrorCode code, fmt::format_string<Args...> format, Args&&... args) {
  throw Error(code, fmt::format(format, std::forward<Args>(args)...));
}

// Refuses the user's input.
template <typename... Args>
[[noreturn]] void Reject(fmt::format_string<Args...> format, Args&&... args) {
  Fail(ErrorCode::kInvalidArgument, format, std::forward<Args>(args)...);
}

[[noreturn]] void FailCheck(const char* file, int line, const char* condition,
                            const std::string& detail);

}  // namespace starmoe

// Checks the code, never the input: STARMOE_CHECK(a == b) or STARMOE_CHECK(a == b, "{}", a).
#define STARMOE_CHECK(condition, ...)                                 \
  ((condition) ? void()                                               \
               : ::starmoe::FailCheck(__FILE__, __LINE__, #condition, \
                                      std::string(__VA_OPT__(::fmt::format(__VA_ARGS__)))))
