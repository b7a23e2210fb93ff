#include "engine/base/message.h"

#include <unistd.h>

#include <array>
#include <atomic>
#include <cmath>
#include <cstdint>
#include <cstdio>

#include "engine/base/terminal.h"

namespace starmoe {
namespace {

std::atomic<bool> is_muted = false;
std::atomic<void (*)(const std::string&)> message_sink = nullptr;

// A closed or full standard error must not end a run, so the outcome is ignored.
void Write(std::string_view line, char ending) {
  const std::string text =
      fmt::format("{}{}{}", MessagesReachTerminal() ? "\x1b[K" : "", EscapeControls(line), ending);
  if (const auto sink = message_sink.load()) return sink(text);
  std::fwrite(text.data(), 1, text.size(), stderr);
}

}  // namespace

bool MessagesReachTerminal() { return isatty(STDERR_FILENO) == 1; }

void SendMessagesTo(void (*sink)(const std::string&)) { message_sink = sink; }

void WriteMessage(std::string_view line) {
  if (!is_muted) Write(line, '\n');
}

void WriteStatus(std::string_view line) {
  if (!is_muted) Write(line, MessagesReachTerminal() ? '\r' : '\n');
}

void MuteMessages(bool muted) { is_muted = muted; }

void WriteError(std::string_view message) { Write(fmt::format("error: {}", message), '\n'); }

std::string HumanBytes(double bytes) {
  constexpr std::array kUnits = {"KiB", "MiB", "GiB", "TiB", "PiB"};
  size_t unit = 0;
  bytes /= 1024;
  for (; bytes >= 1024 && unit + 1 < kUnits.size(); ++unit) bytes /= 1024;
  return fmt::format("{:.1f} {}", bytes, kUnits[unit]);
}

std::string HumanCount(double count) {
  if (count < 1e3) return fmt::format("{:.0f}", count);
  if (count < 1e6) return fmt::format("{:.1f}k", count / 1e3);
  if (count < 1e9) return fmt::format("{:.1f}M", count / 1e6);
  return fmt::format("{:.2f}B", count / 1e9);
}

std::string HumanDuration(double seconds) {
  const int64_t whole = std::llround(seconds);
  if (whole < 60) return fmt::format("{}s", whole);
  if (whole < 3600) return fmt::format("{}m {:02}s", whole / 60, whole % 60);
  return fmt::format("{}h {:02}m", whole / 3600, whole % 3600 / 60);
}

}  // namespace starmoe
