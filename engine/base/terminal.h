#pragma once

#include <cstdio>
#include <memory>
#include <string>
#include <string_view>

namespace starmoe {

// Writes each control character but the newline and the tab as JSON would: ESC becomes \u001b. Text
// from a file or a model then cannot move a terminal's cursor, clear it or set its title.
std::string EscapeControls(std::string_view text);

using Stream = std::unique_ptr<std::FILE, int (*)(std::FILE*)>;

// A stream for results, over a descriptor that it leaves open. It escapes control characters on a
// terminal, and passes them on to a file or a pipe. Once the reader has gone, it discards output.
Stream OpenResultStream(int descriptor);

}  // namespace starmoe
