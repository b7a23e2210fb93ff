// pixels FILE [SIZE RESIZE shorter|both bilinear|bicubic]: writes an image, perhaps framed, to
// standard output as a PPM.

#include <cstdio>
#include <string>
#include <vector>

#include "data/vision/framing.h"
#include "engine/base/message.h"

namespace starmoe {

void WritePixels(const std::vector<std::string>& arguments) {
  Image image = ReadImage(arguments.at(0));
  if (arguments.size() > 1) {
    const Filter filter = arguments.at(4) == "bicubic" ? Filter::kBicubic : Filter::kBilinear;
    image = Frame(image, {std::stoi(arguments[1]), std::stoi(arguments[2]),
                          arguments[3] == "shorter", filter});
  }
  fmt::print("P6 {} {} 255\n", image.width, image.height);
  std::fwrite(image.rgb.data(), 1, image.rgb.size(), stdout);
}

}  // namespace starmoe

int main(int argc, char** argv) {
  try {
    starmoe::WritePixels({argv + 1, argv + argc});
    return 0;
  } catch (const std::exception& error) {
    starmoe::WriteError(error.what());
    return 1;
  }
}
