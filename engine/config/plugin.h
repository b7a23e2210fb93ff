#pragma once

#include <algorithm>
#include <functional>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "engine/base/error.h"
#include "engine/config/fields.h"

namespace starmoe {

// A type that is defined in Python says where, under this key.
inline constexpr const char* kDefinedInKey = "defined_in";

// The `new_config` of a table's row.
template <typename Base, typename Config>
std::unique_ptr<Base> NewPluginConfig() {
  return std::make_unique<Config>();
}

// One row of a table of implementations. Base is a config with a virtual Describe.
template <typename Base>
struct PluginType {
  std::string name;
  std::function<std::unique_ptr<Base>()> new_config;

  ConfigNode DefaultKeys() const { return Fields::Write(Owned{new_config()}); }

 private:
  struct Owned {
    std::unique_ptr<Base> config;

    void Describe(Fields& f) const { config->Describe(f); }
  };
};

// Adds the type that an outside program brings. Recipes name types in any letter case.
template <typename Base>
void AddPluginType(std::vector<PluginType<Base>>& table, PluginType<Base> row) {
  STARMOE_CHECK(
      !row.name.empty() &&
          row.name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_") == std::string::npos,
      "the type '{}' must be named in lower-case letters, digits and _", row.name);
  STARMOE_CHECK(std::ranges::count(table, row.name, &PluginType<Base>::name) == 0,
                "there is already a type named '{}'", row.name);
  table.push_back(std::move(row));
}

// A section whose `type` picks a row of Table(), and whose other keys belong to that type. The
// first row is the default.
template <typename Base, auto Table>
class PluginChoice {
 public:
  void Describe(Fields& f) {
    std::vector<std::string> names;
    for (const auto& row : Table()) names.push_back(row.name);
    if (f.Gives(kDefinedInKey)) RequireDefined(names, f);
    f.Choice("type", type_, names, "The type, which decides what other keys there are.")
        .Affects(Impact::kRun);
    if (f.reading()) {
      for (const auto& row : Table()) {
        f.Tolerate(row.DefaultKeys());
        if (row.name == type_) config_ = row.new_config();
      }
    }
    config_->Describe(f);
  }

  const std::string& type() const { return type_; }
  const Base* operator->() const { return config_.get(); }
  Base& AsJustRead() { return *config_; }  // Copies share it, so only its reader may change it.

 private:
  // The code is never run on a file's say-so.
  static void RequireDefined(const std::vector<std::string>& names, Fields& f) {
    const std::string type = f.TextOf("type");
    if (type.empty() || std::ranges::count(names, type) > 0) return;
    f.RejectKey("type",
                fmt::format("is '{}', which was defined in Python, in {}. If you trust that "
                            "code, run or import it first, or give its file to `starmoe "
                            "--import FILE COMMAND ...`",
                            type, f.TextOf(kDefinedInKey)));
  }

  std::string type_ = Table().front().name;
  std::shared_ptr<Base> config_ = Table().front().new_config();
};

}  // namespace starmoe
