#include "data/tokenizers/merges.h"

#include <algorithm>
#include <functional>
#include <span>

namespace starmoe {
namespace {

constexpr int32_t kAbsorbed = -1;

struct Neighbours {
  int32_t previous;
  int32_t next;
};

struct Candidate {
  uint64_t order;  // The rank, then the position of the left token.
  int32_t merged;
};

}  // namespace

std::optional<std::pair<std::string_view, std::string_view>> SplitMerge(std::string_view line) {
  const size_t space = line.find(' ');
  if (space == line.npos || space != line.rfind(' ')) return std::nullopt;
  return std::pair(line.substr(0, space), line.substr(space + 1));
}

void Merges::Apply(std::vector<int32_t>& tokens, size_t start) const {
  const std::span<int32_t> word = std::span(tokens).subspan(start);
  const auto size = static_cast<int32_t>(word.size());
  thread_local std::vector<Neighbours> links;
  thread_local std::vector<Candidate> heap;
  const auto rule_at = [&](int32_t left) {
    return left >= 0 && links[left].next < size ? Find(word[left], word[links[left].next])
                                                : nullptr;
  };
  const auto propose = [&](int32_t left) {
    const Rule* rule = rule_at(left);
    if (rule == nullptr) return;
    heap.push_back({Key(rule->rank, left), rule->merged});
    std::ranges::push_heap(heap, std::greater(), &Candidate::order);
  };
  links.resize(size);
  heap.clear();
  for (int32_t i = 0; i < size; ++i) links[i] = {i - 1, i + 1};
  for (int32_t i = 0; i < size; ++i) propose(i);
  while (!heap.empty()) {
    std::ranges::pop_heap(heap, std::greater(), &Candidate::order);
    const Candidate best = heap.back();
    heap.pop_back();
    const auto left = static_cast<int32_t>(best.order);
    // Either token may have been merged with another since.
    const Rule* rule = rule_at(left);
    if (rule == nullptr || rule->merged != best.merged) continue;
    const int32_t right = links[left].next;
    word[left] = best.merged;
    word[right] = kAbsorbed;
    links[left].next = links[right].next;
    if (links[left].next < size) links[links[left].next].previous = left;
    propose(links[left].previous);
    propose(left);
  }
  tokens.erase(std::remove(tokens.end() - size, tokens.end(), kAbsorbed), tokens.end());
}

}  // namespace starmoe
