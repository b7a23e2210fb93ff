#include <nlohmann/json.hpp>

#include <algorithm>
#include <string>
#include <vector>

#include "data/tokenizers/pipeline.h"

namespace starmoe {
namespace {

using Slot = TextTemplate::Slot;
constexpr int32_t kFirstText = TextTemplate::kFirstText, kSecondText = TextTemplate::kSecondText;

int32_t ReadId(const Section& section, int64_t vocab_size) {
  if (section.Index() >= vocab_size) section.Refuse("is past the vocabulary");
  return section.Index();
}

int32_t ReadTokenAndId(const Section& section, int64_t vocab_size) {
  std::vector<Section> fields;
  section.ForEachItem([&](const Section& field) { fields.push_back(field); });
  if (fields.size() != 2) section.Refuse("must be a token and its id");
  return ReadId(fields[1], vocab_size);
}

std::vector<Slot> ReadSlots(const Section& section, bool is_pair, int64_t vocab_size) {
  const Section items = section[is_pair ? "pair" : "single"];
  std::vector<Slot> slots;
  items.ForEachItem([&](const Section& item) {
    const bool is_text = !item["Sequence"].is_null();
    const Section piece = item[is_text ? "Sequence" : "SpecialToken"];
    const std::string name = piece["id"].Text();
    const int32_t segment = piece["type_id"].is_null() ? 0 : piece["type_id"].Index();
    if (is_text) return slots.push_back({name == "A" ? kFirstText : kSecondText, segment});
    const Section ids = section["special_tokens"][name]["ids"];
    if (ids.is_null()) ids.Refuse("is missing");
    ids.ForEachItem([&](const Section& id) { slots.push_back({ReadId(id, vocab_size), segment}); });
  });
  if (std::ranges::count(slots, kFirstText, &Slot::token) != 1 ||
      std::ranges::count(slots, kSecondText, &Slot::token) != (is_pair ? 1 : 0)) {
    items.Refuse(is_pair ? "must hold each text once" : "must hold the text once");
  }
  return slots;
}

TextTemplate ReadTemplate(const Section& section, int64_t vocab_size) {
  section.Allow({"single", "pair", "special_tokens"});
  const std::vector<Slot> single = ReadSlots(section, /*is_pair=*/false, vocab_size);
  if (!section["pair"].is_null()) return {single, ReadSlots(section, /*is_pair=*/true, vocab_size)};
  std::vector<Slot> twice = single;
  for (const Slot& slot : single) {
    twice.push_back({slot.token == kFirstText ? kSecondText : slot.token, 1});
  }
  return {single, twice};
}

void ReadStage(const Section& section, int64_t vocab_size, TextTemplate& result) {
  const std::string type = section["type"].Text();
  if (type == "Sequence") {
    section.Allow({"processors"});
    section["processors"].ForEachItem(
        [&](const Section& item) { ReadStage(item, vocab_size, result); });
    return;
  }
  if (type == "ByteLevel") return;  // ByteLevel only moves offsets.
  if (result.single.size() > 1) section.Refuse("adds tokens a second time");
  if (type == "TemplateProcessing") {
    result = ReadTemplate(section, vocab_size);
    return;
  }
  if (type != "BertProcessing" && type != "RobertaProcessing") section["type"].RefuseValue();
  section.Allow({"cls", "sep", "trim_offsets", "add_prefix_space"});
  const int32_t cls = ReadTokenAndId(section["cls"], vocab_size),
                sep = ReadTokenAndId(section["sep"], vocab_size);
  result = TextTemplate::LikeBert(cls, sep);
  if (type == "RobertaProcessing") {  // RoBERTa has one segment.
    result.pair = {{cls}, {kFirstText}, {sep}, {sep}, {kSecondText}, {sep}};
  }
}

}  // namespace

TextTemplate ReadPostProcessor(const Section& section, int64_t vocab_size) {
  TextTemplate result;
  if (!section.is_null()) ReadStage(section, vocab_size, result);
  return result;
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
