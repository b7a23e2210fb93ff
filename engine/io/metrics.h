#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

namespace starmoe {

// Named measurements of one step, in the order they were first set. "/" groups names.
class Metrics {
 public:
  using Value = std::variant<double, std::vector<double>>;
  using Entry = std::pair<std::string, Value>;

  void Set(std::string_view name, Value value);

  // These return null if there is no such metric, or if it is of the other kind.
  const double* Scalar(std::string_view name) const;
  const std::vector<double>* List(std::string_view name) const;

  const std::vector<Entry>& entries() const { return entries_; }

 private:
  const Value* Find(std::string_view name) const;

  std::vector<Entry> entries_;
};

}  // namespace starmoe
