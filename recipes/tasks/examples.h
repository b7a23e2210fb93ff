#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "data/glue/labelled_texts.h"
#include "data/glue/metrics.h"
#include "data/text/tokenizer.h"
#include "data/vision/image_loader.h"
#include "layers/models/classifier.h"

namespace starmoe {

// For each of a data set's labels, the output of the head that stands for it. They go by name, in
// any letter case; or in order, if no name is shared and there are as many of each.
// Empty if neither works.
std::vector<int32_t> MatchLabels(const std::vector<std::string>& data,
                                 const std::vector<std::string>& head);

// Texts or images, ready for one classifier.
struct Examples {
  struct Draw {
    int64_t example;
    int64_t position = 0;  // In the run, on which augmentation depends.

    bool operator==(const Draw&) const = default;
  };

  std::string name;  // For messages.
  int64_t size = 0;
  int64_t tokens = 0;
  std::vector<double> targets;   // Outputs of the head, or for regression values; may be empty.
  std::vector<int32_t> outputs;  // From MatchLabels.
  MetricSet metrics = MetricSet::kAccuracy;
  uint64_t fingerprint = 0;
  std::function<ClassifierInput(std::span<const Draw>)> load;

  // From outputs of the head to indices of the data's labels, or their count for any other output.
  std::vector<double> AsLabels(std::span<const double> values) const;

  // Predictions are like targets.
  Agreement Score(std::span<const double> predictions) const;
};

// These reject labels that do not fit the model's head.
Examples TextExamples(const LabelledTexts& texts, MetricSet metrics, const Tokenizer& tokenizer,
                      int64_t seq_len, const ModelConfig& model);
Examples ImageExamples(ImageSet images, const ImageOptions& options, const ModelConfig& model);

// Unless they are skipped here, a broken image is an error when its turn comes.
ImageSet OpenImages(const Path& folder, bool skip_broken);

// As the model's makers framed its photos. 0 workers are as many as there are threads.
ImageOptions PlainImageOptions(const ImageConfig& image, int64_t workers = 0);

// Leaves at most so many, evenly spaced, since a folder's order is that of its classes. 0 leaves
// all.
void ThinOut(ImageSet& images, int64_t most);

}  // namespace starmoe
