#include "data/vision/image_set.h"

#include <absl/strings/ascii.h>

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "data/core/file_system.h"
#include "data/core/text_file.h"
#include "data/vision/image.h"
#include "data/vision/workers.h"
#include "engine/base/error.h"
#include "engine/base/jobs.h"
#include "engine/base/message.h"

namespace starmoe {
namespace {

// Accepts whatever is not plainly something else, so that an image in another format is refused by
// name and does not just go missing.
bool MayBeImage(const std::string& name) {
  static const std::set<std::string> kOthers = {
      ".csv", ".db", ".gz", ".html", ".ini", ".json", ".jsonl", ".log", ".mat",  ".md",  ".npy",
      ".pdf", ".py", ".sh", ".tar",  ".tgz", ".tsv",  ".txt",   ".xml", ".yaml", ".yml", ".zip"};
  const Path lower = absl::AsciiStrToLower(name);
  return !kOthers.contains(lower.extension()) && lower != "readme" && lower != "license";
}

// Adds the names of other files to `left_out`.
void AddImages(ImageSet& set, const std::string& within, int32_t label,
               std::vector<std::string>& left_out) {
  const FolderListing listing = ListFolder(set.folder / within);
  const std::string prefix = within + '/';
  for (const std::string& name : listing.files) {
    if (MayBeImage(name)) {
      set.images.push_back({prefix + name, label});
    } else {
      left_out.push_back(prefix + name);
    }
  }
  for (const std::string& name : listing.hidden) left_out.push_back(prefix + name);
  for (const std::string& name : listing.folders) AddImages(set, prefix + name, label, left_out);
}

bool IsNamedAsImage(const std::string& name) {
  static const std::set<std::string> kImages = {".avif", ".bmp", ".gif", ".heic", ".jfif", ".jpeg",
                                                ".jpg",  ".png", ".ppm", ".tif",  ".tiff", ".webp"};
  return kImages.contains(Path(absl::AsciiStrToLower(name)).extension());
}

bool IsSplit(const std::string& name) {
  static const std::set<std::string> kSplits = {"dev",      "eval", "test",  "testing",   "train",
                                                "training", "val",  "valid", "validation"};
  return kSplits.contains(absl::AsciiStrToLower(name));
}

// "n01440764 tench, Tinca tinca" names the folder n01440764. Other lines are names as they stand.
std::string ClassOn(const std::string& line) {
  const std::string word = line.substr(0, line.find_first_of(" \t"));
  return IsSynset(word) ? word : line;
}

}  // namespace

bool IsSynset(const std::string& name) {
  return name.size() == 9 && name[0] == 'n' &&
         std::ranges::all_of(name.substr(1), absl::ascii_isdigit);
}

ImageSet ListImages(const Path& folder) {
  const FolderListing top = ListFolder(folder);
  ImageSet set{folder, top.folders};
  std::vector<std::string> full_classes, empty_classes, left_out = top.hidden;
  for (int32_t label = 0; label < std::ssize(set.classes); ++label) {
    const int64_t before = std::ssize(set.images);
    AddImages(set, set.classes[label], label, left_out);
    std::ranges::sort(set.images.begin() + before, set.images.end(), {}, &ImageSet::Entry::file);
    (std::ssize(set.images) > before ? full_classes : empty_classes).push_back(set.classes[label]);
  }
  if (full_classes.size() > 1 && std::ranges::all_of(full_classes, IsSplit)) {
    Reject("{} holds splits, not classes; name one of them, such as {}", folder.string(),
           (folder / full_classes.back()).string());
  }

  const auto loose = std::ranges::find_if(top.files, MayBeImage);
  if (set.images.empty() && loose != top.files.end()) {
    Reject(
        "{} has files, such as {}, but no class folders of images; put each in a folder named "
        "for its class",
        folder.string(), *loose);
  }
  if (set.images.empty()) {
    Reject("{} has no images; it needs a folder of them for each class", folder.string());
  }
  for (const std::string& name : top.files) {
    if (MayBeImage(name)) (IsNamedAsImage(name) ? set.unlabelled : left_out).push_back(name);
  }
  if (!left_out.empty()) {
    Inform("{}: leaving out {} names that are hidden or are not those of images, such as {}",
           folder.string(), left_out.size(), left_out[0]);
  }
  if (!empty_classes.empty()) {
    Warn("{} has no images for {} of its {} classes, such as {}", folder.string(),
         empty_classes.size(), set.classes.size(), empty_classes[0]);
  }
  return set;
}

int64_t DropBrokenImages(ImageSet& set) {
  const int64_t count = std::ssize(set.images);
  std::vector<std::string> faults(count);
  ShareAmongWorkers(count, ThreadCount(), [&](int64_t index) {
    try {
      ReadImage(set.folder / set.images[index].file);
    } catch (const Error& error) {
      if (!error.input_at_fault()) throw;  // A failing disk is not a broken image.
      faults[index] = error.what();
    }
  });
  std::vector<ImageSet::Entry> sound;
  for (int64_t index = 0; index < count; ++index) {
    if (faults[index].empty()) {
      sound.push_back(std::move(set.images[index]));
    } else {
      Warn("{}; it is left out", faults[index]);
    }
  }
  if (sound.empty()) Reject("none of the images in {} can be read", set.folder.string());
  set.images = std::move(sound);
  return count - std::ssize(set.images);
}

std::vector<std::string> ReadClassList(const Path& file) {
  TextFile text(file);
  std::vector<std::string> classes;
  std::map<std::string, int64_t> lines;
  for (std::string line; text.ReadLine(line);) {
    absl::StripAsciiWhitespace(&line);
    if (line.empty()) continue;
    classes.push_back(ClassOn(line));
    const auto [first, is_new] = lines.emplace(classes.back(), text.lines_read());
    if (!is_new) {
      Reject("{}: the class '{}' is already on line {}", text.Location(), first->first,
             first->second);
    }
  }
  if (classes.empty()) Reject("{} lists no classes", file.string());
  return classes;
}

}  // namespace starmoe
