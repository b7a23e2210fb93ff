#include "engine/io/metrics.h"

#include <algorithm>

namespace starmoe {

void Metrics::Set(std::string_view name, Value value) {
  const auto entry = std::ranges::find(entries_, name, &Entry::first);
  if (entry == entries_.end()) {
    entries_.emplace_back(name, std::move(value));
  } else {
    entry->second = std::move(value);
  }
}

const double* Metrics::Scalar(std::string_view name) const {
  return std::get_if<double>(Find(name));
}

const std::vector<double>* Metrics::List(std::string_view name) const {
  return std::get_if<std::vector<double>>(Find(name));
}

const Metrics::Value* Metrics::Find(std::string_view name) const {
  const auto entry = std::ranges::find(entries_, name, &Entry::first);
  return entry == entries_.end() ? nullptr : &entry->second;
}

}  // namespace starmoe
