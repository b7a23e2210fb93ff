#pragma once

#include "data/vision/framing.h"
#include "layers/models/model_config.h"

namespace starmoe {

// Frames photos as the model's makers did.
inline Framing FramingOf(const ImageConfig& image) {
  const bool is_bicubic = image.filter == ImageConfig::Filter::kBicubic;
  return {image.size, image.resize, image.keep_aspect,
          is_bicubic ? Filter::kBicubic : Filter::kBilinear};
}

}  // namespace starmoe
