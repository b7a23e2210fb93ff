#pragma once

#include <vector>

#include "data/tokenizers/added_token.h"
#include "data/tokenizers/config.h"
#include "data/tokenizers/vocabulary.h"

namespace starmoe {

// The "added_tokens" of a tokenizer.json and those that its config adds, in the order of their ids.
std::vector<AddedToken> CollectAddedTokens(const Section& listed, const TokenizerConfig& config,
                                           const Vocabulary& vocabulary);

// Where the config is silent on a role such as "eos_token", gives it to a token of a usual name.
void NameUsualTokens(const std::vector<AddedToken>& tokens, TokenizerConfig& config);

// The token in a role; one without an id if there is none.
AddedToken TokenInRole(std::string_view role, const std::vector<AddedToken>& tokens,
                       const TokenizerConfig& config);

}  // namespace starmoe
