#pragma once

#include <fmt/format.h>

#include <algorithm>
#include <functional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "engine/base/file.h"
#include "engine/config/node.h"
#include "engine/config/scalars.h"

namespace starmoe {

// Each component owns a config struct with one method that lists its keys:
//
//   void Describe(Fields& f) {
//     f.Add("heads", heads, "Attention heads.").AtLeast(1);
//     f.Add("kv_heads", kv_heads, "Key and value heads.").AtLeast(1).Otherwise(heads);
//   }
//
// Fields uses Describe to read the struct from a tree, check it, write it out again, and say what
// a change to each key means.
class Fields {
 public:
  // Sets the KeyMeaning of the key or section that was just declared. It counts only when the
  // struct is written out, so it may depend on keys that come later.
  class Key {
   public:
    explicit Key(Fields& fields)
        : meaning_(fields.reading() ? fields.unused_ : fields.output_.children.back().meaning) {}

    Key& Affects(Impact impact) { return Set(meaning_.impact, impact); }
    Key& ChangesLogits(bool does) { return Set(meaning_.changes_logits, does); }
    Key& ChoosesHeldOutData(bool does) { return Set(meaning_.chooses_held_out_data, does); }

   private:
    Key& Set(auto& attribute, auto value) {
      attribute = value;
      return *this;
    }

    KeyMeaning& meaning_;
  };

  template <typename T>
  class Field : public Key {
   public:
    Field(Fields& fields, std::string_view key, T& value)
        : Key(fields), fields_(fields), key_(key), value_(value) {}

    Field& AtLeast(T least) { return Check(value_ >= least, "at least", least); }
    Field& Above(T bound) { return Check(value_ > bound, "above", bound); }
    Field& AtMost(T most) { return Check(value_ <= most, "at most", most); }
    Field& Between(T least, T most) { return AtLeast(least).AtMost(most); }

    // Marks a file or folder, in which a leading ~ is the home folder.
    Key& AsPath() {
      value_ = ExpandHome(value_);
      return *this;
    }

    // Sets a default that depends on the keys before it.
    Key& Otherwise(T value) {
      if (fields_.reading() && !fields_.Gives(key_)) value_ = std::move(value);
      return *this;
    }

   private:
    Field& Check(bool holds, std::string_view relation, T bound) {
      if (!holds && fields_.Input(key_) != nullptr) {
        fields_.RejectKey(key_, fmt::format("must be {} {}, but is {}", relation, bound, value_));
      }
      return *this;
    }

    Fields& fields_;
    std::string_view key_;
    T& value_;
  };

  // Keys that `node` lacks keep the struct's defaults. `path` is where the node sits in its recipe.
  template <typename Config>
  static void Read(const ConfigNode& node, Config& config, const std::string& path = "") {
    ReadWith(node, path, [&](Fields& f) { config.Describe(f); });
  }

  template <typename Config>
  static ConfigNode Write(Config config) {
    Fields f(nullptr, "");
    config.Describe(f);
    return std::move(f.output_);
  }

  bool reading() const { return input_ != nullptr; }
  bool Gives(std::string_view key) const { return reading() && Input(key) != nullptr; }
  std::string TextOf(std::string_view key) const { return Gives(key) ? Input(key)->text : ""; }
  bool GivesList(std::string_view key) const {
    return Gives(key) && Input(key)->kind == ConfigNode::Kind::kList;
  }

  // T is bool, int64_t, double, std::string, or a vector or an optional of one of the last three.
  template <typename T>
  Field<T> Add(std::string_view key, T& value, std::string_view help) {
    if (const ConfigNode* node = Declare(key)) Decode(*node, PathOf(key), value);
    if (!reading()) Output(key, Encode(value), help);
    return {*this, key, value};
  }

  // The value is one of `names`, in any letter case.
  Key Choice(std::string_view key, std::string& value, const std::vector<std::string>& names,
             std::string_view help);

  // The value is an enum, and the names are in the order of its values.
  template <typename Enum>
  Key Choice(std::string_view key, Enum& value, const std::vector<std::string>& names,
             std::string_view help) {
    std::string name = names[static_cast<size_t>(value)];
    Choice(key, name, names, help);
    value = static_cast<Enum>(std::ranges::find(names, name) - names.begin());
    return Key(*this);
  }

  template <typename Config>
  Key Section(std::string_view key, Config& config) {
    const ConfigNode* node = Declare(key);
    if (!reading()) return Output(key, Write(config), "");
    const ConfigNode empty{.kind = ConfigNode::Kind::kMap, .origin = input_->origin};
    const std::vector<std::string> inner = ReadWith(node != nullptr ? *node : empty, PathOf(key),
                                                    [&](Fields& f) { config.Describe(f); });
    paths_.insert(paths_.end(), inner.begin(), inner.end());
    return Key(*this);
  }

  template <typename Config>
  Key Sections(std::string_view key, std::vector<Config>& configs, std::string_view help) {
    if (const ConfigNode* node = Declare(key)) {
      if (node->kind != ConfigNode::Kind::kList) RejectKey(key, "must be a list");
      configs.assign(node->children.size(), Config());
      for (size_t i = 0; i < configs.size(); ++i) {
        Read(node->children[i], configs[i], fmt::format("{}[{}]", PathOf(key), i));
      }
    }
    if (reading()) return Key(*this);
    ConfigNode list{.kind = ConfigNode::Kind::kList};
    for (const Config& config : configs) list.children.push_back(Write(config));
    return Output(key, std::move(list), help);
  }

  // Reads a section as it stands, for its owner to interpret. It is not written out.
  void Tree(std::string_view key, ConfigNode& tree);

  // Lets the section keep the keys of another type, if it inherited them along with that type.
  void Tolerate(const ConfigNode& other_type);

  // Checks a rule between keys and blames `key`, which may be dotted. It is raised only once the
  // section has no unknown key, since a misspelt key is the likelier cause.
  template <typename... Args>
  void Require(bool holds, std::string_view key, fmt::format_string<Args...> problem,
               Args&&... args) {
    if (holds || !reading() || !broken_rule_.empty()) return;
    broken_rule_ = Blame(key, fmt::format(problem, std::forward<Args>(args)...));
  }

  // Rejects a key at once, for a mistake that would make later keys look unknown.
  [[noreturn]] void RejectKey(std::string_view key, std::string_view problem) const;

 private:
  Fields(const ConfigNode* input, std::string path) : input_(input), path_(std::move(path)) {}

  // Returns the full path of every key that the section and those within it have.
  static std::vector<std::string> ReadWith(const ConfigNode& node, const std::string& path,
                                           const std::function<void(Fields&)>& describe);

  const ConfigNode* Input(std::string_view key) const;
  const ConfigNode* Declare(std::string_view key);
  Key Output(std::string_view key, ConfigNode value, std::string_view help);
  std::string PathOf(std::string_view key) const;
  std::string Blame(std::string_view key, std::string_view problem) const;
  void RejectIfUnknown(const ConfigNode& child) const;

  const ConfigNode* input_;
  std::string path_;
  std::vector<std::string> keys_, paths_, keys_of_other_types_;
  std::string broken_rule_;
  KeyMeaning unused_;  // Takes the meanings while the struct is read.
  ConfigNode output_{.kind = ConfigNode::Kind::kMap};
};

}  // namespace starmoe
