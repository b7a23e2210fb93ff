#pragma once

#include <algorithm>
#include <memory>
#include <string>
#include <vector>

#include "engine/config/fields.h"

namespace starmoe {

// One row of a table of implementations. Base is a config with a virtual Describe.
template <typename Base>
struct PluginType {
  std::string name;
  std::unique_ptr<Base> (*new_config)();
};

// A section whose `type` picks a row of Table(), and whose other keys belong to that type. The
// first row is the default.
template <typename Base, const std::vector<PluginType<Base>>& (*Table)()>
class PluginChoice {
 public:
  void Describe(Fields& f) {
    std::vector<std::string> names;
    for (const auto& row : Table()) names.push_back(row.name);
    f.Choice("type", type_, names, "Decides which other keys there are.");
    if (f.reading())
      config_ = Table()[std::ranges::find(names, type_) - names.begin()].new_config();
    config_->Describe(f);
  }

  const std::string& type() const { return type_; }
  const Base* operator->() const { return config_.get(); }

 private:
  std::string type_ = Table().front().name;
  std::shared_ptr<Base> config_ = Table().front().new_config();
};

}  // namespace starmoe
