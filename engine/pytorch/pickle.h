#pragma once

// Python's pickle format, read as data. A call that a pickle asks for is recorded and never made.

#include <cstdint>
#include <deque>
#include <span>
#include <string_view>
#include <vector>

namespace starmoe {

// Objects may refer to each other in cycles, so a reader must not follow them to any depth.
struct PickleObject {
  enum class Kind { kNone, kInteger, kText, kSequence, kDict, kGlobal, kCall, kPersistentId };

  Kind kind = Kind::kNone;
  int64_t integer = 0;                    // A bool is 0 or 1.
  std::string_view text;                  // A global, or a call of one, has "module.name" here.
  const PickleObject* operand = nullptr;  // A call's arguments, or the persistent id.
  std::vector<const PickleObject*>
      items;  // In a dict or a call's result, keys and values take turns.
};

class Pickle {
 public:
  // Reads one pickle off the front of `bytes`, in time and memory that are linear in its size.
  // Rejects damage, any global but `globals`, and the opcodes that a state dict does not need.
  // The objects' texts lie in `bytes` and `globals`.
  Pickle(std::string_view& bytes, std::span<const std::string_view> globals);
  Pickle(const Pickle&) = delete;
  Pickle& operator=(const Pickle&) = delete;

  const PickleObject& root() const { return *root_; }
  const std::deque<PickleObject>& objects() const { return objects_; }

 private:
  std::deque<PickleObject> objects_;
  const PickleObject* root_;
};

}  // namespace starmoe
