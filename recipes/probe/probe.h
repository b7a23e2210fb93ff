#pragma once

// These give the content of probes.json. Their configs must be settled.

#include <nlohmann/json.hpp>

#include <functional>

#include "recipes/probe/capture_file.h"
#include "recipes/tasks/samples.h"

namespace starmoe {

using ProbeResult = nlohmann::ordered_json;

// Hears of each layer as its turn comes.
using ProbeProgress = std::function<void(int64_t layer)>;

geometry::ProbedShape ProbedShapeOf(const ModelConfig& model, int64_t seq_len);

// The host memory that one layer's tokens and their analysis take.
int64_t ProbeBytes(const ModelConfig& model, const geometry::ProbeConfig& config);

// Every rank takes part, and gets the result. The model is left exactly as it was.
ProbeResult ProbeModel(const Model& model, const Sources& sources,
                       const geometry::ProbeConfig& config, const ProbeProgress& progress = {});

ProbeResult ProbeCapture(const CaptureFile& capture, const geometry::ProbeConfig& config,
                         const ProbeProgress& progress = {});

}  // namespace starmoe
