#include "engine/config/node.h"

#include <absl/strings/str_join.h>

#include <algorithm>
#include <utility>

namespace starmoe {
namespace {

using Kind = ConfigNode::Kind;

void Compare(const ConfigNode* before, const ConfigNode* after, const std::string& path,
             std::vector<ConfigDifference>& differences) {
  if (before != nullptr && after != nullptr && before->kind == Kind::kMap &&
      after->kind == Kind::kMap) {
    // A key that only one side has is newer than the other, or belongs to another type.
    for (const ConfigNode& child : after->children) {
      if (std::ranges::count(before->children, child.key, &ConfigNode::key) == 0) continue;
      Compare(before->Find(child.key), after->Find(child.key),
              path.empty() ? child.key : path + "." + child.key, differences);
    }
    return;
  }
  const auto show = [](const ConfigNode* node) { return ToString(node ? *node : ConfigNode()); };
  if (show(before) != show(after)) differences.push_back({path, show(before), show(after)});
}

}  // namespace

const ConfigNode* ConfigNode::Find(std::string_view path) const {
  const size_t dot = path.find('.');
  const auto child = std::ranges::find(children, path.substr(0, dot), &ConfigNode::key);
  if (child == children.end() || child->kind == Kind::kNull) return nullptr;
  return dot == std::string_view::npos ? &*child : child->Find(path.substr(dot + 1));
}

KeyMeaning ConfigNode::MeaningOf(std::string_view path) const {
  const size_t dot = path.find('.');
  const ConfigNode* child = Find(path.substr(0, dot));
  if (child == nullptr) return {};
  if (dot == std::string_view::npos) return child->meaning;
  KeyMeaning inner = child->MeaningOf(path.substr(dot + 1));
  if (!inner.impact) inner.impact = child->meaning.impact;
  inner.changes_logits &= child->meaning.changes_logits;
  return inner;
}

ConfigNode Nest(std::string_view path, ConfigNode value) {
  const size_t dot = path.find('.');
  ConfigNode parent{.kind = Kind::kMap, .origin = value.origin};
  if (dot != std::string_view::npos) value = Nest(path.substr(dot + 1), std::move(value));
  value.key = path.substr(0, dot);
  parent.children.push_back(std::move(value));
  return parent;
}

void Merge(ConfigNode& base, ConfigNode over) {
  if (base.kind == Kind::kMap && over.kind == Kind::kNull) return;  // Its keys are commented out.
  if (base.kind != Kind::kMap || over.kind != Kind::kMap) {
    base = std::move(over);
    return;
  }
  const ConfigNode *old_type = base.Find("type"), *new_type = over.Find("type");
  if (new_type != nullptr && (old_type == nullptr || old_type->text != new_type->text)) {
    for (ConfigNode& child : base.children) child.from_other_type = true;
  }
  for (ConfigNode& child : over.children) {
    const auto twin = std::ranges::find(base.children, child.key, &ConfigNode::key);
    if (twin == base.children.end()) {
      base.children.push_back(std::move(child));
    } else {
      Merge(*twin, std::move(child));
    }
  }
}

void EraseKey(ConfigNode& node, std::string_view path) {
  const size_t dot = path.find('.');
  const auto child = std::ranges::find(node.children, path.substr(0, dot), &ConfigNode::key);
  if (child == node.children.end()) return;
  if (dot != std::string_view::npos) return EraseKey(*child, path.substr(dot + 1));
  node.children.erase(child);
}

std::vector<ConfigDifference> Differences(const ConfigNode& before, const ConfigNode& after) {
  std::vector<ConfigDifference> differences;
  Compare(&before, &after, "", differences);
  return differences;
}

std::string ToString(const ConfigNode& node) {
  if (node.kind == Kind::kNull) return "null";
  if (node.kind == Kind::kScalar) return node.text;
  const bool is_map = node.kind == Kind::kMap;
  const std::string items =
      absl::StrJoin(node.children, ", ", [&](std::string* out, const ConfigNode& child) {
        *out += (is_map ? child.key + ": " : "") + ToString(child);
      });
  return is_map ? "{" + items + "}" : "[" + items + "]";
}

}  // namespace starmoe
