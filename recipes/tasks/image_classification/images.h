#pragma once

#include "data/vision/image_loader.h"
#include "data/vision/imagenet_c.h"
#include "recipes/tasks/classification/predict.h"

namespace starmoe {

// Rejects class folders that do not fit the model's head.
Examples ImageExamples(ImageSet images, const ImageOptions& options, const ModelConfig& model);

// Rejects images that have no class. Unless broken images are skipped here, one is an error when
// its turn comes.
ImageSet OpenImages(const Path& folder, bool skip_broken);
void SkipBrokenImages(ImageSet& images);

// Frames photos as the model's makers did. 0 workers are as many as there are threads.
ImageOptions PlainImageOptions(const ImageConfig& image, int64_t workers = 0);

// This is KeepStratified, by class.
std::vector<int64_t> ThinOut(ImageSet& images, int64_t most);

// Finds the sets under `root` that have one of the `severities`, or all if none is given. Rejects a
// severity that no set has.
std::vector<CorruptedSet> ChooseCorruptedSets(const Path& root,
                                              const std::vector<int64_t>& severities);

// Corrupted images are not resized: they have been once, and a second time would weaken the
// corruption.
Examples CorruptedExamples(ImageSet images, const ModelConfig& model);

// Turns each set's accuracy into "acc", the mean over the benchmark's corruptions, or over the
// others if there are only those; and "mce" if all 15 have all five severities.
std::vector<Statistic> SummarizeCorruptions(std::span<const CorruptedSet> sets,
                                            std::span<const double> accuracies,
                                            int64_t images_each);

}  // namespace starmoe
