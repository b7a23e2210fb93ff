#include "recipes/tasks/held_out.h"

#include "engine/base/error.h"
#include "engine/base/message.h"
#include "recipes/model/saved_recipe.h"

namespace starmoe {
bool TrainsOnHeldOutFiles(const TaskConfig& data, const Path& out) {
  // Runs that recorded no inputs also left no held-out file out.
  const std::optional<Checkpoint> run = CheckpointsOf(out).NewestWithIntact(kRecipeFile);
  const bool began_so =
      run && (!run->HasFile(kInputsFile) || run->CounterOr(kHeldOutCounter, 0) != 0) &&
      ValueAt<std::vector<std::string>>(ReadSavedRecipe(run->folder()), kValidInput) == data.valid;
  if (data.valid != data.train && !began_so) return false;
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

}  // namespace starmoe
