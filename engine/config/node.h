#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace starmoe {

// What a change to a key reaches, from the least to the most.
enum class Impact {
  kInvocation,  // Where and how long one command works. A resumed run does not inherit the key.
  kRecords,     // What is logged and kept, or the name of an input that is compared by its content.
  kResult,      // The trained model. A run may go on with a new value, but a study's cell may not.
  kRun,         // Which run this is. A resume with a new value is refused.
  kShapes,      // The run, and also the shapes of its tensors, which a parent's weights must have.
};

// What Describe says of a key, for resuming, studies, model.init_from and export to go by.
struct KeyMeaning {
  std::optional<Impact> impact;       // Unless it is set, the key has its section's.
  bool changes_logits = true;         // Export reads this of the keys under `model`.
  bool chooses_held_out_data = true;  // Studies read this of the keys under `data`.
};

// A tree of settings that remembers where each came from. Scalars stay text until a field reads
// them, so the field decides the type, not YAML's guesswork.
struct ConfigNode {
  enum class Kind { kNull, kScalar, kList, kMap };

  Kind kind = Kind::kNull;
  std::string key;     // The name of the node in its parent, if that is a map.
  std::string text;    // The value of a scalar.
  std::string origin;  // "demo.yaml:12", "command line"
  std::vector<ConfigNode> children;

  // Fields::Write sets these three.
  bool is_string = false;
  std::string help;
  KeyMeaning meaning;

  // The key was inherited before its section's `type` changed, so the new type need not know it.
  bool from_other_type = false;

  // Follows a dotted path. Null if a key is absent or has no value.
  const ConfigNode* Find(std::string_view path) const;

  // The meaning of the key at a dotted path, together with what it takes from its sections.
  KeyMeaning MeaningOf(std::string_view path) const;
};

// Makes a tree with just `value`, under a dotted path.
ConfigNode Nest(std::string_view path, ConfigNode value);

// Maps merge key by key; anything else in `over` replaces what `base` had.
void Merge(ConfigNode& base, ConfigNode over);

// Removes the key at a dotted path, if it is there.
void EraseKey(ConfigNode& node, std::string_view path);

struct ConfigDifference {
  std::string path, before, after;
};

std::vector<ConfigDifference> Differences(const ConfigNode& before, const ConfigNode& after);

// Shows a tree on one line, for messages.
std::string ToString(const ConfigNode& node);

}  // namespace starmoe
