#include "data/zero_shot/tasks.h"

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_replace.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>
#include <optional>
#include <span>

#include "data/core/text_file.h"
#include "data/tables/records.h"
#include "data/zero_shot/python_text.h"
#include "data/zero_shot/task_files.h"
#include "engine/base/error.h"
#include "engine/base/message.h"
#include "engine/config/scalars.h"

namespace starmoe {
namespace {

using nlohmann::json;
using Format = ZeroShotTask::Format;

const std::vector<ZeroShotTask>& AllTasks() {
  using enum ZeroShotTask::Format;
  using enum ZeroShotTask::Metric;
  static const std::vector<std::string> test = {"test"},
                                        held_out = {"validation", "valid", "val", "dev"};
  static const std::vector<ZeroShotTask> tasks = {
      {"arc_easy", kArc, kAccNorm, test, "easy", {"challenge"}},
      {"arc_challenge", kArc, kAccNorm, test, "challenge", {"easy"}},
      {"boolq", kBoolQ, kNone, held_out},
      {"hellaswag", kHellaSwag, kAccNorm, held_out},
      {"piqa", kPiqa, kAccNorm, held_out},
      {"race", kRace, kNone, test, "high", {"middle", "all"}},
      {"lambada_openai", kLambada, kPerplexity, test, "default", {"de", "es", "fr", "it"}},
  };
  return tasks;
}

std::string Text(const json& record, const char* key) { return record.at(key); }

// A number, a flag or a number in a string; -1 for anything else, as in an unlabelled split.
int64_t Label(const json& value) {
  if (value.is_boolean()) return value.get<bool>() ? 1 : 0;
  if (value.is_number_integer()) return value;
  int64_t label = 0;
  return value.is_string() && absl::SimpleAtoi(value.get<std::string>(), &label) ? label : -1;
}

std::string Asked(const std::string& question) { return "Question: " + question + "\nAnswer:"; }

Question Arc(const json& record) {
  json stem = record.at("question"), choices = record.value("choices", json::object());
  if (stem.is_object()) {  // The authors' form.
    for (const json& choice : stem.at("choices")) {
      choices["text"].push_back(choice.at("text"));
      choices["label"].push_back(choice.at("label"));
    }
    stem = json(stem.at("stem"));
  }
  const json& labels = choices.at("label");
  return {Asked(stem), choices.at("text"),
          std::find(labels.begin(), labels.end(), record.at("answerKey")) - labels.begin()};
}

Question BoolQ(const json& record) {
  return {Text(record, "passage") + "\n" + Asked(Text(record, "question") + "?"),
          {"no", "yes"},
          Label(record.value("answer", record.value("label", json())))};
}

// Drops wikiHow's markup.
std::string WithoutBrackets(const std::string& raw) {
  std::string text = absl::StrReplaceAll(std::string(python::Strip(raw)), {{" [title]", ". "}});
  for (size_t open = 0; (open = text.find('[', open)) != std::string::npos;) {
    const size_t close = text.find_first_of("]\n", open);
    if (close != std::string::npos && text[close] == ']') {
      text.erase(open, close + 1 - open);
    } else {
      ++open;
    }
  }
  return absl::StrReplaceAll(text, {{"  ", " "}});
}

Question HellaSwag(const json& record) {
  std::vector<std::string> endings = record.at("endings");
  std::ranges::transform(endings, endings.begin(), WithoutBrackets);
  return {WithoutBrackets(Text(record, "activity_label") + ": " + Text(record, "ctx_a") + " " +
                          python::Capitalize(Text(record, "ctx_b"))),
          endings, Label(record.value("label", json()))};
}

Question Piqa(const json& record) {
  return {Asked(Text(record, "goal")),
          {Text(record, "sol1"), Text(record, "sol2")},
          Label(record.value("label", json()))};
}

// A list of {question, options, answer}, from the harness's form or the authors'.
json ProblemsOf(const json& record) {
  if (record.contains("problems")) {
    const json& problems = record["problems"];
    return problems.is_string() ? python::ParseLiteral(problems.get<std::string>()) : problems;
  }
  json problems = json::array();
  for (size_t i = 0; i < record.at("questions").size(); ++i) {
    problems.push_back({{"question", record["questions"].at(i)},
                        {"options", record.at("options").at(i)},
                        {"answer", record.at("answers").at(i)}});
  }
  return problems;
}

// Only an article's last question is scored. The earlier ones come before it, answered.
Question Race(const json& record) {
  const json problems = ProblemsOf(record);
  Question last{"Article: " + Text(record, "article") + "\n\n", {}, -1};
  for (const json& problem : problems) {
    const std::string question = Text(problem, "question"), letter = Text(problem, "answer");
    last.choices = problem.at("options");
    last.gold = letter.size() == 1 ? letter[0] - 'A' : -1;
    if (&problem == &problems.back()) {
      last.prompt += question;
      break;
    }
    const std::string answer = problem["options"].at(last.gold);
    last.prompt += question.ends_with("  _  .") ? question.substr(0, question.size() - 5)
                                                : Asked(question) + " ";
    last.prompt += answer + "\n";
  }
  return last;
}

Question Lambada(const json& record) {
  const std::string text = Text(record, "text");
  const size_t space = text.rfind(' ');
  return {space == std::string::npos ? "" : text.substr(0, space), {text.substr(space + 1)}, 0};
}

Question Parse(Format format, const json& record) {
  return std::array{
      Arc, BoolQ, HellaSwag, Piqa, Race, Lambada}[static_cast<size_t>(format)](record);
}

struct Record {
  json fields;
  std::string origin;
};

// The hub's RACE has a row for each question. True if this one continues the last article.
bool JoinArticle(json& row, std::vector<Record>& records) {
  if (!row.contains("question") || !row.contains("article") || row.contains("problems"))
    return false;
  const json problem = row;
  const auto same = [&](const char* key) { return records.back().fields[key] == row[key]; };
  const bool continues = !records.empty() && records.back().fields.contains("question") &&
                         records.back().fields["problems"].is_array() && same("example_id") &&
                         same("article");
  (continues ? records.back().fields : row)["problems"].push_back(problem);
  return continues;
}

// PIQA's authors keep the labels of valid.jsonl in valid-labels.lst.
void AddLabels(const Path& file, std::span<Record> records) {
  const std::string name = file.filename();
  const Path path = file.parent_path() / (name.substr(0, name.find('.')) + "-labels.lst");
  if (!std::filesystem::exists(path))
    Reject("{} has no labels, and there is no {}", file.string(), path.string());
  std::vector<std::string> labels;
  TextFile lines(path);
  for (std::string line; lines.ReadLine(line);) {
    if (!python::Strip(line).empty()) labels.push_back(line);
  }
  if (labels.size() != records.size()) {
    Reject("{} has {} labels for {} questions", path.string(), labels.size(), records.size());
  }
  for (size_t i = 0; i < labels.size(); ++i) records[i].fields["label"] = labels[i];
}

std::vector<Record> ReadRecords(Format format, const std::vector<Path>& files) {
  std::vector<Record> records;
  for (const Path& file : files) {
    const size_t first = records.size();
    RecordReader reader(file);
    while (std::optional<json> fields = reader.Next()) {
      if (format == Format::kRace && JoinArticle(*fields, records)) continue;
      records.push_back({std::move(*fields), reader.Location()});
    }
    if (format == Format::kPiqa && records.size() > first &&
        records[first].fields.contains("goal") && !records[first].fields.contains("label")) {
      AddLabels(file, std::span(records).subspan(first));
    }
  }
  return records;
}

}  // namespace

std::vector<const ZeroShotTask*> ZeroShotTasksNamed(const std::vector<std::string>& names) {
  std::vector<const ZeroShotTask*> tasks;
  for (const std::string& given : names) {
    const std::string name = absl::AsciiStrToLower(given);
    std::vector<std::string> known = {std::string(kEveryZeroShotTask)};
    for (const ZeroShotTask& task : AllTasks()) {
      known.push_back(task.name);
      const bool is_meant = name == task.name || name == kEveryZeroShotTask;
      if (is_meant && std::ranges::count(tasks, &task) == 0) tasks.push_back(&task);
    }
    if (std::ranges::count(known, name) == 0) {
      Reject("there is no task '{}'; {}", given, Suggest(name, known));
    }
  }
  return tasks;
}

std::vector<Question> ReadQuestions(const ZeroShotTask& task, const Path& data, int64_t limit) {
  std::vector<Question> questions;
  const std::vector<Path> files = FilesOfTask(task, data);
  for (const auto& [fields, origin] : ReadRecords(task.format, files)) {
    if (limit > 0 && std::ssize(questions) == limit) break;
    try {
      questions.push_back(Parse(task.format, fields));
    } catch (const std::exception& error) {
      Reject("{} is not a question of {}: {}", origin, task.name, error.what());
    }
    Question& question = questions.back();
    question.origin = origin;
    if (question.gold < 0 || question.gold >= std::ssize(question.choices)) {
      Reject("{}: no choice is marked as the answer; {} is scored on its {} split", origin,
             task.name, task.split_words.front());
    }
  }
  if (questions.empty()) Reject("{} has no questions", data.string());
  Inform("{}: {} questions from {}{}", task.name, questions.size(), files.front().string(),
         files.size() > 1 ? fmt::format(" and {} more", files.size() - 1) : "");
  return questions;
}

}  // namespace starmoe
