#pragma once

#include <fmt/format.h>

#include <string>
#include <string_view>
#include <utility>

namespace starmoe {

// Everything here goes to standard error; standard output is kept for results.

void WriteMessage(std::string_view line);

// On a terminal, the next status or message overwrites this line. Elsewhere it is a message.
void WriteStatus(std::string_view line);

bool MessagesReachTerminal();

// Sends all text to `sink` instead, for a host such as a notebook. Any thread may call the sink.
void SendMessagesTo(void (*sink)(const std::string& text));

// All ranks but one mute their messages. Errors are never muted.
void MuteMessages(bool muted);
void WriteError(std::string_view message);

template <typename... Args>
void Inform(fmt::format_string<Args...> format, Args&&... args) {
  WriteMessage(fmt::format(format, std::forward<Args>(args)...));
}

template <typename... Args>
void Warn(fmt::format_string<Args...> format, Args&&... args) {
  WriteMessage("warning: " + fmt::format(format, std::forward<Args>(args)...));
}

std::string HumanBytes(double bytes);       // "1.5 GiB"
std::string HumanCount(double count);       // "182.5M"
std::string HumanDuration(double seconds);  // "1h 05m"

}  // namespace starmoe
