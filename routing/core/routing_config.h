#pragma once

#include <cstdint>

#include "engine/config/fields.h"

namespace starmoe {

struct BalanceLossConfig {
  enum class Type { kSwitch, kGShard, kLoadImportance, kSequence, kGlobal, kNone };

  Type type = Type::kSwitch;
  double weight = 0.01;

  bool Is(Type other) const { return weight > 0 && type == other; }
  bool IsOff() const { return weight == 0 || type == Type::kNone; }
  bool operator==(const BalanceLossConfig&) const = default;
  void Describe(Fields& f);
};

// The keys under model.moe that hold whichever router is chosen.
struct RoutingConfig {
  enum class DropOrder { kWeight, kPosition, kBatchPriority };

  int64_t experts = 8;
  int64_t top_k = 2;
  double capacity_factor = 0;
  DropOrder drop_order = DropOrder::kWeight;
  BalanceLossConfig balance_loss;
  double z_loss_weight = 0;
  std::vector<float> offered;  // One layer's values for Router::offered.

  void DescribeLossesAndCapacity(Fields& f);
};

// Choices that run no network. The first kind adds the token itself, times its weight, and the
// second nothing. They are numbered after the real experts, in that order.
struct FreeExperts {
  int64_t identity = 0, zero = 0;

  int64_t count() const { return identity + zero; }
  bool operator==(const FreeExperts&) const = default;
};

// All that a layer tells its router. `experts` and `top_k` are that layer's own, and `experts` and
// `offered` include the free ones.
struct RouterSetup : RoutingConfig {
  int64_t width;
  int64_t vocab_size;
  double init_std;
  FreeExperts free = {};

  int64_t real_experts() const { return experts - free.count(); }
};

}  // namespace starmoe
