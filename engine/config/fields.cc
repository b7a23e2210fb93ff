#include "engine/config/fields.h"

#include <absl/strings/ascii.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include "engine/base/error.h"

namespace starmoe {

std::vector<std::string> Fields::ReadWith(const ConfigNode& node, const std::string& path,
                                          const std::function<void(Fields&)>& describe) {
  if (node.kind != ConfigNode::Kind::kMap) {
    Reject("{}: {} must be a section of keys, but is '{}'", node.origin, path, ToString(node));
  }
  Fields f(&node, path);
  describe(f);
  for (const ConfigNode& child : node.children) f.RejectIfUnknown(child);
  if (!f.broken_rule_.empty()) Reject("{}", f.broken_rule_);
  return std::move(f.paths_);
}

void Fields::RejectIfUnknown(const ConfigNode& child) const {
  if (std::ranges::count(keys_, child.key) > 0) return;
  if (child.from_other_type && std::ranges::count(keys_of_other_types_, child.key) > 0) return;
  const auto deeper = std::ranges::find_if(
      paths_, [&](const std::string& path) { return ("." + path).ends_with("." + child.key); });
  Reject("{}: unknown key '{}'; {}", child.origin, PathOf(child.key),
         deeper == paths_.end()         ? Suggest(child.key, keys_)
         : *deeper == PathOf(child.key) ? "in a file, write each part as a section of its own"
                                        : fmt::format("did you mean '{}'?", *deeper));
}

void Fields::Tolerate(const ConfigNode& other_type) {
  for (const ConfigNode& child : other_type.children) keys_of_other_types_.push_back(child.key);
}

Fields::Key Fields::Choice(std::string_view key, std::string& value,
                           const std::vector<std::string>& names, std::string_view help) {
  Add(key, value, fmt::format("{} One of: {}.", help, fmt::join(names, ", ")));
  if (Input(key) == nullptr) return Key(*this);
  const std::string given = std::exchange(value, absl::AsciiStrToLower(value));
  if (std::ranges::count(names, value) == 0) {
    RejectKey(key, fmt::format("cannot be '{}'; {}", given, Suggest(given, names)));
  }
  return Key(*this);
}

void Fields::Tree(std::string_view key, ConfigNode& tree) {
  if (!reading()) return;
  const ConfigNode* node = Declare(key);
  tree = node != nullptr ? *node
                         : ConfigNode{.kind = ConfigNode::Kind::kMap, .origin = input_->origin};
  if (tree.kind != ConfigNode::Kind::kMap) RejectKey(key, "must be a section of keys");
}

const ConfigNode* Fields::Input(std::string_view key) const {
  return reading() ? input_->Find(key) : nullptr;
}

const ConfigNode* Fields::Declare(std::string_view key) {
  keys_.emplace_back(key);
  paths_.push_back(PathOf(key));
  return Input(key);
}

Fields::Key Fields::Output(std::string_view key, ConfigNode value, std::string_view help) {
  value.key = key;
  value.help = help;
  output_.children.push_back(std::move(value));
  return Key(*this);
}

std::string Fields::PathOf(std::string_view key) const {
  return fmt::format("{}{}{}", path_, path_.empty() ? "" : ".", key);
}

std::string Fields::Blame(std::string_view key, std::string_view problem) const {
  const ConfigNode* node = Input(key);
  return fmt::format("{}: {} {}", (node != nullptr ? node : input_)->origin, PathOf(key), problem);
}

void Fields::RejectKey(std::string_view key, std::string_view problem) const {
  Reject("{}", Blame(key, problem));
}

}  // namespace starmoe
