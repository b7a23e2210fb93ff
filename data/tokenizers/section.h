#pragma once

#include <nlohmann/json_fwd.hpp>

#include <cstdint>
#include <functional>
#include <initializer_list>
#include <string>
#include <string_view>

#include "engine/base/file.h"

namespace starmoe {

using Json = nlohmann::json;

// A value in a JSON document that outlives it. What is wrong with it is refused by file and key.
class Section {
 public:
  Section(const Json& document, const Path& file);

  // A key that is absent reads as null.
  Section operator[](std::string_view key) const;

  bool is_null() const;
  bool is_text() const;
  bool is_list() const;
  bool is_object() const;
  bool is_zero() const;

  // Where there is a default, null reads as that.
  const std::string& Text() const;
  std::string Text(std::string_view otherwise) const;
  bool Flag(bool otherwise) const;
  int32_t Index() const;  // An id or a count: from 0 to 2^24.

  // Null has no items and no members.
  void ForEachItem(const std::function<void(const Section&)>& visit) const;
  void ForEachMember(const std::function<void(const std::string&, const Section&)>& visit) const;

  // Refuses any key but these and "type".
  void Allow(std::initializer_list<std::string_view> keys) const;

  [[noreturn]] void Refuse(std::string_view complaint) const;
  [[noreturn]] void RefuseValue() const;  // Refuses the value as not supported.

 private:
  Section(const Json& value, const Section& parent, std::string_view step);

  const Json* value_;
  const Path* file_;
  std::string key_;
};

}  // namespace starmoe
