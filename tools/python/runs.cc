#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <cstdio>
#include <cstdlib>

#include "engine/base/terminal.h"
#include "recipes/model/saved_recipe.h"
#include "recipes/report/report.h"
#include "recipes/run/resume.h"
#include "recipes/run/train_run.h"
#include "tools/cli/json_output.h"
#include "tools/python/module.h"

namespace starmoe::python {
namespace {

// Collects what a recipe's callbacks print, since a notebook does not show the process's output.
class Printout {
 public:
  Printout() : stream_(open_memstream(&text_, &size_)) {
    if (stream_ == nullptr) throw std::bad_alloc();
  }
  ~Printout() {
    std::fclose(stream_);
    std::free(text_);
  }
  Printout(const Printout&) = delete;
  Printout& operator=(const Printout&) = delete;

  std::FILE* stream() const { return stream_; }

  std::string Take() {
    std::fflush(stream_);
    std::string taken(text_, size_);
    std::fseek(stream_, 0, SEEK_SET);
    return taken;
  }

 private:
  char* text_ = nullptr;
  size_t size_ = 0;
  std::FILE* stream_;
};

class OpenRun {
 public:
  OpenRun(const std::string& recipe, const std::vector<std::string>& overrides)
      : recipe_(LoadRecipeToTrain(recipe, overrides)),
        keys_(cli::ToJson(Fields::Write(recipe_)).dump()) {}

  const std::string& keys() const { return keys_; }  // As JSON.
  void Start() { run_ = std::make_unique<SteppedRun>(std::move(recipe_), printout_.stream()); }

  SteppedRun& run() const {
    if (!run_) Reject("the run has been closed");
    return *run_;
  }

  // A traceback may keep this object alive, and must not keep the folder locked.
  void Close() { run_.reset(); }

  std::string TakePrintout() { return EscapeControls(printout_.Take()); }

 private:
  Recipe recipe_;
  std::string keys_;
  Printout printout_;
  std::unique_ptr<SteppedRun> run_;
};

Path NewestCheckpoint(const OpenRun& self) {
  const std::optional<Checkpoint> newest = CheckpointsOf(self.run().folder()).Newest();
  if (!newest) Reject("the run has no model until it has taken a step");
  return newest->folder();
}

}  // namespace

void AddRuns(nb::module_& module) {
  using Self = OpenRun&;
  nb::class_<OpenRun>(module, "OpenRun")
      .def("__init__",
           [](OpenRun* self, const std::string& recipe, const std::vector<std::string>& overrides) {
             const nb::gil_scoped_release no_gil;
             new (self) OpenRun(recipe, overrides);
           })
      .def(
          "advance", [](Self self, int64_t last_step) { return self.run().Advance(last_step); },
          WithoutGil())
      .def(
          "save", [](Self self) { self.run().Save(); }, WithoutGil())
      .def("keys", &OpenRun::keys)
      .def("start", &OpenRun::Start, WithoutGil())
      .def("close", &OpenRun::Close)
      .def("step", [](Self self) { return self.run().progress().step; })
      .def("steps", [](Self self) { return self.run().progress().steps; })
      .def("folder", [](Self self) { return self.run().folder(); })
      .def("checkpoint", &NewestCheckpoint, WithoutGil())
      .def("take_printout", [](Self self) { return Decoded(self.TakePrintout()); });
  module.def("write_report", &WriteOwnReport, WithoutGil());
}

}  // namespace starmoe::python
