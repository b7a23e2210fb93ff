#include "engine/optim/optimizer.h"

#include <algorithm>

#include "engine/base/message.h"

namespace starmoe {

std::unique_ptr<UpdateRule> NewAdamWRule();
std::unique_ptr<UpdateRule> NewMuonRule();

std::vector<PluginType<UpdateRule>>& OptimizerTypes() {
  static std::vector<PluginType<UpdateRule>> types = {{"adamw", NewAdamWRule},
                                                      {"muon", NewMuonRule}};
  return types;
}

void GroupConfig::Describe(Fields& f) {
  f.Add("match", match, "A glob over the names of the checkpoint's tensors.");
  f.Require(!match.empty(), "match", "must give a pattern, such as \"*.moe.router.*\"");
  f.Add("lr_scale", lr_scale, "A factor on these tensors' learning rate.").AtLeast(0);
  f.Add("weight_decay", weight_decay,
        "These tensors' weight decay, vectors included. Default: as without a group.");
  f.Require(weight_decay.value_or(0) >= 0, "weight_decay", "must be at least 0");
}

void OptimizerConfig::Describe(Fields& f) {
  rule.Describe(f);
  f.Add("lr", lr, "The peak learning rate, as PyTorch defines it.").AtLeast(0);
  schedule.Describe(f);
  f.Add("min_lr", min_lr, "The rate of the last step. Default: lr / 10.")
      .AtLeast(0)
      .Otherwise(lr / 10);
  f.Add("weight_decay", weight_decay, "Decoupled weight decay, from which vectors are exempt.")
      .AtLeast(0);
  f.Add("clip_norm", clip_norm, "The largest global gradient norm; 0 for no limit.").AtLeast(0);
  f.Add("skip_spikes", skip_spikes,
        "Skip the update of a step whose loss or gradient norm is 6 standard deviations above the "
        "last 128 steps' mean.");
  f.Sections("groups", groups,
             "Tensors with settings of their own. The first group that matches a tensor has it.");
}

void OptimizerConfig::Advise() const {
  if (schedule.decay_steps && schedule.type != Schedule::Type::kWsd) {
    Warn("optimizer.decay_steps has no effect unless optimizer.schedule is wsd");
  }
  if (schedule.type == Schedule::Type::kConstant || min_lr <= lr) return;
  Warn("optimizer.min_lr ({}) is above optimizer.lr ({}), so the rate will rise", min_lr, lr);
}

ParameterGroup OptimizerConfig::GroupOf(const ParameterInfo& info) const {
  const auto first = std::ranges::find_if(
      groups, [&](const GroupConfig& group) { return MatchesName(group.match, info.name); });
  const GroupConfig own = first != groups.end() ? *first : GroupConfig();
  return {own.lr_scale, own.weight_decay.value_or(info.IsMatrix() ? weight_decay : 0),
          rule->NeedsWholeMatrices(info)};
}

}  // namespace starmoe
