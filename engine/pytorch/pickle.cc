#include "engine/pytorch/pickle.h"

#include <absl/container/flat_hash_map.h>
#include <absl/strings/escaping.h>

#include <algorithm>
#include <string>

#include "engine/base/error.h"

namespace starmoe {
namespace {

// A tensor takes about 35 opcodes, and an opcode makes at most one object.
constexpr int64_t kMostOpcodes = 1 << 22;
constexpr size_t kLongestGlobal = 200;

// The names are those of Python's pickletools.
enum class Opcode : uint8_t {
  kMark = '(',
  kEmptyTuple = ')',
  kStop = '.',
  kBinInt = 'J',
  kBinInt1 = 'K',
  kBinInt2 = 'M',
  kNone = 'N',
  kBinPersId = 'Q',
  kReduce = 'R',
  kBinString = 'T',
  kShortBinString = 'U',
  kBinUnicode = 'X',
  kEmptyList = ']',
  kAppend = 'a',
  kBuild = 'b',
  kGlobal = 'c',
  kAppends = 'e',
  kBinGet = 'h',
  kLongBinGet = 'j',
  kBinPut = 'q',
  kLongBinPut = 'r',
  kSetItem = 's',
  kTuple = 't',
  kSetItems = 'u',
  kEmptyDict = '}',
  kProto = 0x80,
  kTuple1 = 0x85,
  kTuple2 = 0x86,
  kTuple3 = 0x87,
  kNewTrue = 0x88,
  kNewFalse = 0x89,
  kLong1 = 0x8a,
  kShortBinUnicode = 0x8c,
  kStackGlobal = 0x93,
  kMemoize = 0x94,
  kFrame = 0x95,
};

class Unpickler {
 public:
  Unpickler(std::string_view& bytes, std::span<const std::string_view> globals,
            std::deque<PickleObject>& objects)
      : bytes_(bytes), globals_(globals), objects_(objects) {}

  const PickleObject* Run() {
    for (int64_t count = 0; count < kMostOpcodes; ++count) {
      const Opcode opcode{Read<uint8_t>()};
      if (opcode == Opcode::kStop) return Pop();
      if (!PushConstant(opcode)) Combine(opcode);
    }
    Reject("its pickle has more than {} opcodes", kMostOpcodes);
  }

 private:
  using Kind = PickleObject::Kind;

  // Returns false if the opcode does not push a constant.
  bool PushConstant(Opcode opcode) {
    using enum Opcode;
    const auto integer = [&](int64_t value) { Push(Kind::kInteger).integer = value; };
    const auto text = [&](size_t size) { Push(Kind::kText).text = Take(size); };
    switch (opcode) {
      case kNone:
        Push(Kind::kNone);
        break;
      case kNewTrue:
        integer(1);
        break;
      case kNewFalse:
        integer(0);
        break;
      case kBinInt:
        integer(Read<int32_t>());
        break;
      case kBinInt1:
        integer(Read<uint8_t>());
        break;
      case kBinInt2:
        integer(Read<uint16_t>());
        break;
      case kLong1:
        integer(ReadLong());
        break;
      case kShortBinString:
      case kShortBinUnicode:
        text(Read<uint8_t>());
        break;
      case kBinString:
      case kBinUnicode:
        text(Read<uint32_t>());
        break;
      case kEmptyTuple:
      case kEmptyList:
        Push(Kind::kSequence);
        break;
      case kEmptyDict:
        Push(Kind::kDict);
        break;
      case kGlobal: {
        const std::string_view module = TakeLine();
        PushGlobal(module, TakeLine());
        break;
      }
      default:
        return false;
    }
    return true;
  }

  void Combine(Opcode opcode) {
    using enum Opcode;
    switch (opcode) {
      case kProto:
        Take(1);
        break;
      case kFrame:
        Take(8);
        break;
      case kMark:
        marks_.push_back(stack_.size());
        break;
      case kTuple:
        PushTuple(CountToMark());
        break;
      case kTuple1:
        PushTuple(1);
        break;
      case kTuple2:
        PushTuple(2);
        break;
      case kTuple3:
        PushTuple(3);
        break;
      case kAppend:
        Append(1);
        break;
      case kAppends:
        Append(CountToMark());
        break;
      case kSetItem:
        SetItems(2);
        break;
      case kSetItems:
        SetItems(CountToMark());
        break;
      case kBinPut:
        Remember(Read<uint8_t>());
        break;
      case kLongBinPut:
        Remember(Read<uint32_t>());
        break;
      case kMemoize:
        Remember(memo_.size());
        break;
      case kBinGet:
        Recall(Read<uint8_t>());
        break;
      case kLongBinGet:
        Recall(Read<uint32_t>());
        break;
      case kBuild:
        Pop();
        break;  // A state dict's attributes hold only its modules' versions.
      case kBinPersId: {
        const PickleObject* id = Pop();
        Push(Kind::kPersistentId).operand = id;
        break;
      }
      case kReduce: {
        const PickleObject *arguments = Pop(Kind::kSequence), *callee = Pop(Kind::kGlobal);
        PickleObject& call = Push(Kind::kCall);
        call.text = callee->text;
        call.operand = arguments;
        break;
      }
      case kStackGlobal: {
        const PickleObject *name = Pop(Kind::kText), *module = Pop(Kind::kText);
        PushGlobal(module->text, name->text);
        break;
      }
      default:
        Reject("its pickle has the opcode {:#04x}, which a state dict does not need",
               static_cast<int>(opcode));
    }
  }

  std::string_view Take(size_t size) {
    if (size > bytes_.size()) Reject("its pickle is truncated");
    const std::string_view taken = bytes_.substr(0, size);
    bytes_.remove_prefix(size);
    return taken;
  }

  std::string_view TakeLine() {
    const std::string_view line = Take(bytes_.find('\n'));
    Take(1);
    return line;
  }

  template <typename Integer>
  Integer Read() {
    Integer value;
    std::ranges::copy(Take(sizeof value), reinterpret_cast<char*>(&value));
    return value;
  }

  int64_t ReadLong() {
    const std::string_view digits = Take(Read<uint8_t>());
    if (digits.size() > sizeof(int64_t)) Reject("its pickle has an integer of over 64 bits");
    int64_t value = !digits.empty() && (digits.back() & 0x80) != 0 ? -1 : 0;
    std::ranges::copy(digits, reinterpret_cast<char*>(&value));
    return value;
  }

  PickleObject& Push(Kind kind) {
    stack_.push_back(&objects_.emplace_back(PickleObject{kind}));
    return objects_.back();
  }

  void PushGlobal(std::string_view module, std::string_view name) {
    const std::string whole =
        fmt::format("{}.{}", module.substr(0, kLongestGlobal), name.substr(0, kLongestGlobal));
    const auto known = std::ranges::find(globals_, whole);
    if (known == globals_.end()) {
      Reject("its pickle asks for {}, which is no part of a plain state dict",
             absl::CHexEscape(whole));
    }
    Push(Kind::kGlobal).text = *known;
  }

  static void Require(bool condition) {
    if (!condition) Reject("its pickle is malformed");
  }

  // What lies under the last mark is out of reach.
  void RequireOnStack(size_t count) const {
    Require(stack_.size() - (marks_.empty() ? 0 : marks_.back()) >= count);
  }

  PickleObject* Top() const {
    RequireOnStack(1);
    return stack_.back();
  }

  PickleObject* Pop() {
    PickleObject* top = Top();
    stack_.pop_back();
    return top;
  }

  PickleObject* Pop(Kind kind) {
    Require(Top()->kind == kind);
    return Pop();
  }

  size_t CountToMark() {
    Require(!marks_.empty());
    const size_t count = stack_.size() - marks_.back();
    marks_.pop_back();
    return count;
  }

  void PushTuple(size_t count) {
    RequireOnStack(count);
    PickleObject& tuple = objects_.emplace_back(PickleObject{Kind::kSequence});
    MoveTo(tuple, count);
    stack_.push_back(&tuple);
  }

  PickleObject& Under(size_t count) const {
    RequireOnStack(count + 1);
    return *stack_[stack_.size() - count - 1];
  }

  void Append(size_t count) {
    Require(Under(count).kind == Kind::kSequence);
    MoveTo(Under(count), count);
  }

  void SetItems(size_t count) {
    PickleObject& dict = Under(count);
    Require(count % 2 == 0 && (dict.kind == Kind::kDict || dict.kind == Kind::kCall));
    MoveTo(dict, count);
  }

  void MoveTo(PickleObject& container, size_t count) {
    const auto moved = std::span(stack_).last(count);
    container.items.insert(container.items.end(), moved.begin(), moved.end());
    stack_.resize(stack_.size() - count);
  }

  void Remember(size_t key) { memo_[key] = Top(); }

  void Recall(size_t key) {
    Require(memo_.contains(key));
    stack_.push_back(memo_.at(key));
  }

  std::string_view& bytes_;
  std::span<const std::string_view> globals_;
  std::deque<PickleObject>& objects_;
  std::vector<PickleObject*> stack_;
  std::vector<size_t> marks_;
  absl::flat_hash_map<size_t, PickleObject*> memo_;
};

}  // namespace

Pickle::Pickle(std::string_view& bytes, std::span<const std::string_view> globals)
    : root_(Unpickler(bytes, globals, objects_).Run()) {}

}  // namespace starmoe
