#include "data/tokenizers/post_processor.h"

#include <nlohmann/json.hpp>

#include <string>

namespace starmoe {

PostProcessor::PostProcessor(const Section& section, int64_t vocab_size) : vocab_size_(vocab_size) {
  if (!section.is_null()) Add(section);
}

void PostProcessor::Add(const Section& section) {
  const std::string type = section["type"].Text();
  if (type == "Sequence") {
    section.Allow({"processors"});
    section["processors"].ForEachItem([&](const Section& item) { Add(item); });
    return;
  }
  if (type == "ByteLevel") return;  // It only moves offsets.
  if (!before_.empty() || !after_.empty()) section.Refuse("adds tokens a second time");
  if (type == "TemplateProcessing") return AddTemplate(section);
  if (type != "BertProcessing" && type != "RobertaProcessing") section["type"].RefuseValue();
  section.Allow({"cls", "sep", "trim_offsets", "add_prefix_space"});
  for (const auto& [key, side] : {std::pair("cls", &before_), std::pair("sep", &after_)}) {
    std::vector<Section> fields;
    section[key].ForEachItem([&](const Section& field) { fields.push_back(field); });
    if (fields.size() != 2) section[key].Refuse("must be a token and its id");
    side->push_back(ReadId(fields[1]));
  }
}

void PostProcessor::AddTemplate(const Section& section) {
  section.Allow({"single", "pair", "special_tokens"});
  int texts = 0;
  section["single"].ForEachItem([&](const Section& item) {
    if (!item["Sequence"].is_null()) {
      ++texts;
      return;
    }
    const Section ids = section["special_tokens"][item["SpecialToken"]["id"].Text()]["ids"];
    if (ids.is_null()) ids.Refuse("is missing");
    ids.ForEachItem(
        [&](const Section& id) { (texts == 0 ? before_ : after_).push_back(ReadId(id)); });
  });
  if (texts != 1) section["single"].Refuse("must hold the text once");
}

int32_t PostProcessor::ReadId(const Section& section) const {
  if (section.Index() >= vocab_size_) section.Refuse("is past the vocabulary");
  return section.Index();
}

void PostProcessor::Apply(std::vector<int32_t>& tokens) const {
  tokens.insert(tokens.begin(), before_.begin(), before_.end());
  tokens.insert(tokens.end(), after_.begin(), after_.end());
}

Json TemplateDocument(const AddedToken& start, const AddedToken& end) {
  Json specials = Json::object(), items = Json::array();
  const auto add_token = [&](const AddedToken& token, int type) {
    if (token.id < 0) return;
    items.push_back({{"SpecialToken", {{"id", token.content}, {"type_id", type}}}});
    specials[token.content] = {
        {"id", token.content}, {"ids", {token.id}}, {"tokens", {token.content}}};
  };
  const auto add_text = [&](const char* name, int type) {
    add_token(start, type);
    items.push_back({{"Sequence", {{"id", name}, {"type_id", type}}}});
    add_token(end, type);
  };
  add_text("A", 0);
  const Json single = items;
  add_text("B", 1);
  return {{"type", "TemplateProcessing"},
          {"single", single},
          {"pair", items},
          {"special_tokens", specials}};
}

}  // namespace starmoe
