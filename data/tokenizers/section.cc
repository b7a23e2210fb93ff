#include "data/tokenizers/section.h"

#include <nlohmann/json.hpp>

#include <algorithm>

#include "engine/base/error.h"

namespace starmoe {

Section::Section(const Json& document, const Path& file) : value_(&document), file_(&file) {}

Section::Section(const Json& value, const Section& parent, std::string_view step)
    : value_(&value), file_(parent.file_), key_(parent.key_) {
  if (!key_.empty()) key_ += '.';
  key_ += step;
}

Section Section::operator[](std::string_view key) const {
  static const Json kNull;
  if (!is_null() && !is_object()) Refuse("must be an object");
  const auto found = value_->find(key);
  return {found == value_->end() ? kNull : *found, *this, key};
}

bool Section::is_null() const { return value_->is_null(); }
bool Section::is_text() const { return value_->is_string(); }
bool Section::is_list() const { return value_->is_array(); }
bool Section::is_object() const { return value_->is_object(); }
bool Section::is_zero() const { return *value_ == 0; }

const std::string& Section::Text() const {
  if (!is_text()) Refuse(is_null() ? "is missing" : "must be a string");
  return value_->get_ref<const std::string&>();
}

std::string Section::Text(std::string_view otherwise) const {
  return is_null() ? std::string(otherwise) : Text();
}

bool Section::Flag(bool otherwise) const {
  if (is_null()) return otherwise;
  if (!value_->is_boolean()) Refuse("must be true or false");
  return value_->get<bool>();
}

int32_t Section::Index() const {
  constexpr int64_t kLargest = 1 << 24;
  const int64_t index = value_->is_number_integer() ? value_->get<int64_t>() : -1;
  if (index < 0 || index > kLargest)
    Refuse(fmt::format("must be an integer from 0 to {}", kLargest));
  return static_cast<int32_t>(index);
}

void Section::ForEachItem(const std::function<void(const Section&)>& visit) const {
  if (!is_null() && !is_list()) Refuse("must be a list");
  for (size_t i = 0; i < value_->size(); ++i) visit({(*value_)[i], *this, std::to_string(i)});
}

void Section::ForEachMember(
    const std::function<void(const std::string&, const Section&)>& visit) const {
  if (!is_null() && !is_object()) Refuse("must be an object");
  for (auto member = value_->begin(); member != value_->end(); ++member) {
    visit(member.key(), {member.value(), *this, member.key()});
  }
}

void Section::Allow(std::initializer_list<std::string_view> keys) const {
  ForEachMember([&](const std::string& key, const Section& value) {
    if (key != "type" && std::ranges::count(keys, key) == 0) value.Refuse("is an unknown option");
  });
}

void Section::Refuse(std::string_view complaint) const {
  Reject("{}{}{} {}", file_->string(), key_.empty() ? "" : ": ", key_, complaint);
}

void Section::RefuseValue() const {
  Refuse(fmt::format("is {}, which is not supported", value_->dump()));
}

}  // namespace starmoe
