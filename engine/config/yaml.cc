#include "engine/config/yaml.h"

#include <absl/strings/ascii.h>
#include <yaml-cpp/eventhandler.h>
#include <yaml-cpp/yaml.h>

#include <algorithm>
#include <array>
#include <functional>
#include <map>
#include <sstream>
#include <utility>
#include <vector>

#include "engine/base/error.h"

namespace starmoe {
namespace {

using Kind = ConfigNode::Kind;

// Aliases can make a short text into an endless or enormous tree, so these hold once they are
// expanded.
constexpr int kMostDepth = 32;
constexpr int kMostValues = 200000;
constexpr int64_t kMostMebibytes = 16;

// Guesses the cause of a syntax error, which yaml-cpp reports only by its effect.
const char* InvisibleCause(const std::string& text) {
  if (text.starts_with('{')) return "";  // JSON, in which tabs are fine.
  if (text.find("\n\t") != text.npos) return "; indent with spaces, not tabs";
  if (text.find("\u00a0") != text.npos) return "; it has a no-break space, which is not a space";
  if (text.find('\r') != text.npos && text.find('\n') == text.npos) return "; end lines with LF";
  return "";
}

// At a stray comma or bracket between documents, LoadAll would make empty ones until memory ran
// out.
class StallGuard final : public YAML::EventHandler {
 public:
  static void Check(const std::string& text) {
    std::istringstream stream(text);
    YAML::Parser parser(stream);
    for (StallGuard guard; parser.HandleNextDocument(guard);) {
    }
  }

 private:
  using Mark = const YAML::Mark&;
  using Text = const std::string&;

  void OnDocumentStart(Mark mark) override {
    if (std::exchange(start_, mark.pos) == mark.pos) {
      throw YAML::ParserException(mark, "no value can start with this character");
    }
  }
  void OnDocumentEnd() override {}
  void OnNull(Mark, YAML::anchor_t) override {}
  void OnAlias(Mark, YAML::anchor_t) override {}
  void OnScalar(Mark, Text, YAML::anchor_t, Text) override {}
  void OnSequenceStart(Mark, Text, YAML::anchor_t, YAML::EmitterStyle::value) override {}
  void OnSequenceEnd() override {}
  void OnMapStart(Mark, Text, YAML::anchor_t, YAML::EmitterStyle::value) override {}
  void OnMapEnd() override {}

  int start_ = -1;
};

class Converter {
 public:
  explicit Converter(std::function<std::string(int)> origin_of_line)
      : origin_of_line_(std::move(origin_of_line)) {}

  ConfigNode Parse(const std::string& text) {
    try {
      StallGuard::Check(text);
      const std::vector<YAML::Node> documents = YAML::LoadAll(text);
      for (size_t i = 1; i < documents.size(); ++i) {
        if (documents[i].IsNull()) continue;
        Reject("{}: a second YAML document starts here", Origin(documents[i].Mark()));
      }
      return documents.empty() ? ConfigNode() : Convert(documents.front(), 0);
    } catch (const YAML::Exception& error) {
      Reject("{}: not valid YAML: {}{}", Origin(error.mark), error.msg, InvisibleCause(text));
    }
  }

 private:
  std::string Origin(const YAML::Mark& mark) const { return origin_of_line_(mark.line + 1); }

  const std::string& TextOf(const YAML::Node& scalar) {
    bytes_ += std::ssize(scalar.Scalar());
    if (bytes_ > kMostMebibytes << 20) {
      Reject("{}: more than {} MiB of text once aliases are expanded", Origin(scalar.Mark()),
             kMostMebibytes);
    }
    return scalar.Scalar();
  }

  ConfigNode Convert(const YAML::Node& yaml, int depth) {
    ConfigNode node{.origin = Origin(yaml.Mark())};
    if (depth > kMostDepth || ++values_ > kMostValues) {
      Reject("{}: nested deeper than {} levels, or more than {} values once aliases are expanded",
             node.origin, kMostDepth, kMostValues);
    }
    if (yaml.IsScalar()) {
      node.kind = Kind::kScalar;
      node.text = TextOf(yaml);
    } else if (yaml.IsSequence()) {
      node.kind = Kind::kList;
      for (const YAML::Node& item : yaml) node.children.push_back(Convert(item, depth + 1));
    } else if (yaml.IsMap()) {
      node.kind = Kind::kMap;
      ConvertEntries(yaml, depth, node.children);
    }
    return node;
  }

  void ConvertEntries(const YAML::Node& yaml, int depth, std::vector<ConfigNode>& entries) {
    std::vector<ConfigNode> merged;
    std::map<std::string, std::string> origin_of_key;
    for (const auto& entry : yaml) {
      ConfigNode child = Convert(entry.second, depth + 1);
      child.origin = Origin(entry.first.Mark());
      if (!entry.first.IsScalar()) Reject("{}: a key must be a word", child.origin);
      child.key = TextOf(entry.first);
      if (const auto [twin, is_new] = origin_of_key.emplace(child.key, child.origin); !is_new) {
        Reject("{}: '{}' was already given at {}", child.origin, child.key, twin->second);
      }
      if (child.key != "<<") {
        entries.push_back(std::move(child));
      } else if (child.kind == Kind::kList) {
        merged.insert(merged.end(), child.children.begin(), child.children.end());
      } else {
        merged.push_back(std::move(child));
      }
    }
    for (const ConfigNode& map : merged) {
      if (map.kind != Kind::kMap) Reject("{}: '<<' takes a map or a list of maps", map.origin);
      for (const ConfigNode& child : map.children) {
        if (origin_of_key.emplace(child.key, child.origin).second) entries.push_back(child);
      }
    }
  }

  std::function<std::string(int)> origin_of_line_;
  int values_ = 0;
  int64_t bytes_ = 0;
};

// Whether some YAML reader could take this string for a number, a date or a truth value.
bool LooksTyped(const std::string& text) {
  constexpr std::array kWords = {"y", "n", "yes", "no", "on", "off", "true", "false", "null"};
  return text.empty() || (!absl::ascii_isalpha(text.front()) && text.front() != '/') ||
         std::ranges::count(kWords, absl::AsciiStrToLower(text)) > 0;
}

bool FitsOneLine(const ConfigNode& node) {
  return node.kind != Kind::kMap && std::ranges::all_of(node.children, FitsOneLine);
}

void Emit(const ConfigNode& node, WithHelp with_help, YAML::Emitter& out) {
  switch (node.kind) {
    case Kind::kNull:
      out << YAML::Null;
      break;
    case Kind::kScalar:
      if (node.is_string && LooksTyped(node.text)) out << YAML::DoubleQuoted;
      out << node.text;
      break;
    case Kind::kList:
      out << (FitsOneLine(node) ? YAML::Flow : YAML::Block) << YAML::BeginSeq;
      for (const ConfigNode& child : node.children) Emit(child, with_help, out);
      out << YAML::EndSeq;
      break;
    case Kind::kMap:
      out << YAML::BeginMap;
      for (const ConfigNode& child : node.children) {
        out << YAML::Key << child.key << YAML::Value;
        Emit(child, with_help, out);
        if (with_help == WithHelp::kYes && FitsOneLine(child)) out << YAML::Comment(child.help);
      }
      out << YAML::EndMap;
  }
}

}  // namespace

ConfigNode ParseYaml(const std::string& text, const std::string& source) {
  ConfigNode root =
      Converter([&](int line) { return fmt::format("{}:{}", source, line); }).Parse(text);
  if (root.kind == Kind::kNull) return {.kind = Kind::kMap, .origin = source};
  if (root.kind != Kind::kMap) Reject("{}: expected lines of the form 'key: value'", root.origin);
  return root;
}

ConfigNode ReadYaml(const Path& file) {
  return ParseYaml(ReadFileUpTo(kMostMebibytes, file, "a YAML file"), file);
}

ConfigNode ParseOverride(std::string_view argument) {
  constexpr const char* kOrigin = "command line";
  const size_t start = argument.starts_with("--") ? 2 : 0, equals = argument.find('=');
  if (equals == std::string_view::npos || equals == start) {
    Reject("{}: expected KEY=VALUE, such as optimizer.lr=1e-3, but got '{}'", kOrigin, argument);
  }
  const std::string_view path = argument.substr(start, equals - start);
  if (std::ranges::count(path, '.') > kMostDepth) {
    Reject("{}: a key is nested deeper than {} levels", kOrigin, kMostDepth);
  }
  const std::string text(argument.substr(equals + 1));
  if (text.empty() || text == "null") return Nest(path, {.origin = kOrigin});
  if (text.find_first_of("[{\"'") != 0) {
    return Nest(path, {.kind = Kind::kScalar, .text = text, .origin = kOrigin});
  }
  return Nest(path,
              Converter([&](int) { return fmt::format("{} ({})", kOrigin, path); }).Parse(text));
}

std::string EmitYaml(const ConfigNode& node, WithHelp with_help) {
  YAML::Emitter out;
  Emit(node, with_help, out);
  return std::string(out.c_str()) + "\n";
}

}  // namespace starmoe
