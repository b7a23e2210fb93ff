#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "data/labelled/labelled_texts.h"
#include "data/labelled/metrics.h"
#include "data/text/tokenizer.h"
#include "data/vision/image_loader.h"
#include "layers/models/classifier.h"
#include "recipes/tasks/label_matching.h"

namespace starmoe {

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
  uint64_t fingerprint = 0;  // Covers the tokens and targets, or the images' names.
  // Hashes the texts or images and their labels, whatever the tokenizer and the head. It reads
  // images only when it is called, since scoring alone needs no hash.
  std::function<uint64_t()> content_hash;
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

// Unless they are skipped here, a broken image is an error when its turn comes. Rejects images that
// have no class.
ImageSet OpenImages(const Path& folder, bool skip_broken);
void SkipBrokenImages(ImageSet& images);

// Loads every example once, each rank its share, so that a broken one is met now.
void CheckReadable(const Examples& examples, const Mesh& mesh);

// As the model's makers framed its photos. 0 workers are as many as there are threads.
ImageOptions PlainImageOptions(const ImageConfig& image, int64_t workers = 0);

// These leave at most so many, or all for 0, in their order, and return the places that those had.
// Each class, or each range of values, keeps its share, and within it the choice is random but
// always the same. Of texts without labels the first are left.
std::vector<int64_t> ThinOut(ImageSet& images, int64_t most);
std::vector<int64_t> ThinOut(LabelledTexts& texts, int64_t most);

}  // namespace starmoe
