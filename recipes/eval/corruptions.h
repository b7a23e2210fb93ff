#pragma once

#include <span>
#include <vector>

#include "data/vision/imagenet_c.h"
#include "recipes/eval/figures.h"
#include "recipes/tasks/examples.h"

namespace starmoe {

// Those under `root` with one of the `severities`, or all if none is given. Rejects there being
// none.
std::vector<CorruptedSet> ChooseCorruptedSets(const Path& root,
                                              const std::vector<int64_t>& severities);

// They have been framed once, and resizing them again would weaken the corruption.
Examples CorruptedExamples(ImageSet images, const ModelConfig& model);

// From each set's accuracy: "acc", the mean over the benchmark's corruptions, or over the others if
// there are only those; and "mce" if all 15 have all five severities.
std::vector<Figure> SummarizeCorruptions(std::span<const CorruptedSet> sets,
                                         std::span<const double> accuracies, int64_t images_each);

}  // namespace starmoe
