#include "recipes/routes/capture_writer.h"

#include <unistd.h>

#include <algorithm>
#include <cmath>

#include "engine/base/error.h"
#include "engine/base/message.h"
#include "recipes/probe/capture_file.h"

namespace starmoe {
namespace {

std::vector<SafetensorsWriter::Entry> EntriesThatFit(const CaptureWriter::Layout& n,
                                                     const Path& path) {
  std::vector<SafetensorsWriter::Entry> entries = {{"sources", DType::kI32, {n.tokens}},
                                                   {"tokens", DType::kI32, {n.tokens}}};
  for (const int64_t layer : n.layers) {
    entries.push_back({CapturedName(layer, "inputs"), DType::kF32, {n.tokens, n.width}});
    entries.push_back({CapturedName(layer, "scores"), DType::kF32, {n.tokens, n.experts}});
    entries.push_back({CapturedName(layer, "experts"), DType::kI32, {n.tokens, n.longest_route}});
    entries.push_back({CapturedName(layer, "weights"), DType::kF32, {n.tokens, n.longest_route}});
  }
  double bytes = 0;
  for (const auto& entry : entries) bytes += 4 * static_cast<double>(ElementCount(entry.shape));
  const auto free = static_cast<double>(
      std::filesystem::space(std::filesystem::absolute(path).parent_path()).available);
  if (bytes <= free) return entries;
  Fail(ErrorCode::kResourceExhausted,
       "{} would take {}, but its disk has {} free; choose fewer --layers, or set a --limit",
       path.string(), HumanBytes(bytes), HumanBytes(free));
}

}  // namespace

CaptureWriter::CaptureWriter(Path path, Layout layout)
    : path_(std::move(path)),
      draft_(fmt::format("{}.unfinished-{}", path_.string(), getpid())),
      layout_(std::move(layout)),
      file_(draft_, EntriesThatFit(layout_, path_)) {}

CaptureWriter::~CaptureWriter() {
  std::error_code ignored;
  std::filesystem::remove(draft_, ignored);
}

void CaptureWriter::AddTokens(std::span<const int32_t> ids, std::span<const int32_t> sources) {
  file_.Append("tokens", std::as_bytes(ids));
  file_.Append("sources", std::as_bytes(sources));
}

void CaptureWriter::AddLayer(int64_t layer, std::span<const float> inputs,
                             const HostRouting& routing, std::span<const geometry::Route> routes) {
  const int64_t count = routing.tokens(), longest = layout_.longest_route;
  std::vector<float> scores(count * layout_.experts, -INFINITY), weights(count * longest);
  std::vector<int32_t> experts(count * longest, -1);
  for (int64_t t = 0; t < count; ++t) {
    STARMOE_CHECK(std::ssize(routes[t].experts) <= longest);
    std::ranges::copy(routing.Scores(t), &scores[t * layout_.experts]);
    std::ranges::copy(routes[t].experts, &experts[t * longest]);
    std::ranges::transform(routes[t].gates, &weights[t * longest],
                           [](double gate) { return static_cast<float>(gate); });
  }
  file_.Append(CapturedName(layer, "inputs"), std::as_bytes(inputs));
  file_.Append(CapturedName(layer, "scores"), std::as_bytes(std::span(scores)));
  file_.Append(CapturedName(layer, "experts"), std::as_bytes(std::span(experts)));
  file_.Append(CapturedName(layer, "weights"), std::as_bytes(std::span(weights)));
}

void CaptureWriter::Finish() {
  file_.Finish();
  Publish(draft_, path_);
}

}  // namespace starmoe
