#include "recipes/run/held_out.h"

#include <set>

#include "data/core/file_identity.h"
#include "engine/base/error.h"
#include "engine/base/message.h"
#include "recipes/run/resume.h"
#include "recipes/run/run_folder.h"

namespace starmoe {
namespace {

// Runs that recorded no inputs also left no held-out file out.
bool BeganWithHeldOutFiles(const Recipe& recipe) {
  const std::optional<Checkpoint> run = CheckpointsOf(recipe.out).NewestWithIntact(kRecipeFile);
  if (!run || (run->HasFile(kInputsFile) && run->CounterOr(kHeldOutCounter, 0) == 0)) return false;
  const ConfigNode saved = ReadSavedRecipe(run->folder());
  std::vector<std::string> valid;
  if (const ConfigNode* node = saved.Find(kValidInput)) Decode(*node, kValidInput, valid);
  return valid == recipe.data.files.valid;
}

}  // namespace

bool TrainsOnHeldOutFiles(const Recipe& recipe) {
  const FilesConfig& files = recipe.data.files;
  if (files.valid != files.train && !BeganWithHeldOutFiles(recipe)) return false;
  Warn(
      "this run trains on the files of data.valid, so its valid_ metrics are not of held-out data");
  return true;
}

void AnnounceHeldOut(const Path& example, size_t left_out, size_t remaining) {
  if (remaining == 0) {
    Reject(
        "data.valid holds out {}, which leaves nothing of it to train on; give data.valid other "
        "files, or clear it with `data.valid=` and set data.valid_fraction. To score the training "
        "data, give both keys the same list",
        example.string());
  }
  Inform("leaving {} held-out files out of training ({}); {} remain", left_out, example.string(),
         remaining);
}

void CheckNoFileRepeats(const Recipe& recipe, std::span<const Input> train) {
  if (recipe.data.files.valid_fraction == 0 || CheckpointsOf(recipe.out).HasAny()) return;
  std::set<FileIdentity> seen;
  for (const Input& input : train) {
    const FileIdentity identity = IdentityOf(input.path);
    if (identity == FileIdentity() || seen.insert(identity).second) continue;
    Reject("data.train has {} twice, so what data.valid_fraction holds out would be trained on",
           input.path.string());
  }
}

}  // namespace starmoe
