#include "engine/base/terminal.h"

#include <fmt/format.h>
#include <unistd.h>

#include <cerrno>
#include <utility>

#include "engine/base/file.h"

namespace starmoe {
namespace {

constexpr char kLeadOfWideControls = '\xc2';  // U+0080 to U+009F start with this byte in UTF-8.

struct ResultSink {
  int descriptor;
  bool is_terminal;
  std::string held_back;  // A lead byte whose character the next write completes.

  bool Write(std::string_view bytes) {
    if (!is_terminal) return WriteAll(bytes);
    std::string text = std::exchange(held_back, {}) + std::string(bytes);
    if (text.ends_with(kLeadOfWideControls)) {
      held_back = text.back();
      text.pop_back();
    }
    return WriteAll(EscapeControls(text));
  }

  bool WriteAll(std::string_view bytes) const {
    while (!bytes.empty()) {
      const ssize_t count = write(descriptor, bytes.data(), bytes.size());
      if (count >= 0) bytes.remove_prefix(count);
      if (count < 0 && errno != EINTR) return errno == EPIPE || (is_terminal && errno == EIO);
    }
    return true;
  }
};

}  // namespace

std::string EscapeControls(std::string_view text) {
  std::string escaped;
  for (size_t i = 0; i < text.size(); ++i) {
    const bool is_wide =
        text[i] == kLeadOfWideControls && i + 1 < text.size() && (text[i + 1] & 0xe0) == 0x80;
    if (is_wide) ++i;
    const auto code = static_cast<unsigned char>(text[i]);
    if (is_wide || code == 0x7f || (code < ' ' && code != '\n' && code != '\t')) {
      escaped += fmt::format("\\u{:04x}", code);
    } else {
      escaped += text[i];
    }
  }
  return escaped;
}

Stream OpenResultStream(int descriptor) {
  const auto write = [](void* sink, const char* bytes, size_t size) {
    return static_cast<ssize_t>(static_cast<ResultSink*>(sink)->Write({bytes, size}) ? size : 0);
  };
  const auto close = [](void* sink) {
    delete static_cast<ResultSink*>(sink);
    return 0;
  };
  const bool is_terminal = isatty(descriptor) == 1;
  Stream stream(
      fopencookie(new ResultSink{descriptor, is_terminal}, "w", {.write = write, .close = close}),
      std::fclose);
  if (!stream) FailOnFile("open", "standard output");
  if (is_terminal || descriptor == STDERR_FILENO) std::setvbuf(stream.get(), nullptr, _IOLBF, 0);
  return stream;
}

}  // namespace starmoe
