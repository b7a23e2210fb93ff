#include "tools/python/module.h"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "engine/base/error.h"
#include "engine/base/message.h"
#include "engine/comm/launch.h"
#include "recipes/model/installation.h"
#include "recipes/report/report.h"
#include "recipes/routes/views.h"
#include "tools/cli/command_line.h"

namespace starmoe::python {
namespace {

// The last exception that FailWith was given on this thread, and the text that it put in the Error.
thread_local PyObject* cause = nullptr;
thread_local std::string text_of_cause;

void Raise(const Error& error) {
  nb::object from = nb::steal(std::exchange(cause, nullptr));
  if (std::string_view(error.what()).find(text_of_cause) == std::string_view::npos) from.reset();
  if (from && PyErr_GivenExceptionMatches(from.ptr(), PyExc_Exception) == 0)
    return PyErr_SetObject(from.type().ptr(), from.ptr());
  const nb::object type =
      nb::module_::import_("starmoe._errors").attr(error.input_at_fault() ? "InputError" : "Error");
  const nb::object exception = type(Decoded(error.what()));
  if (from) exception.attr("__cause__") = from;
  PyErr_SetObject(type.ptr(), exception.ptr());
}

// A stream that fails must not end a run, so its exception is dropped. Ctrl-C is raised again.
void WriteToPython(const std::string& text) {
  const nb::gil_scoped_acquire gil;
  try {
    const nb::object stream = nb::module_::import_("sys").attr("stderr");
    stream.attr("write")(Decoded(text));
    stream.attr("flush")();
  } catch (const nb::python_error& error) {
    if (error.matches(PyExc_KeyboardInterrupt)) PyErr_SetInterrupt();
  }
}

// `program` starts another such interpreter, for ranks and for a study's cells.
int RunCommand(std::vector<std::string> program, std::vector<std::string> arguments) {
  SendMessagesTo(nullptr);
  OwnCommand::Get() = {std::move(program), arguments};
  arguments.insert(arguments.begin(), "starmoe");
  std::vector<char*> words;
  words.reserve(arguments.size());
  for (std::string& argument : arguments) words.push_back(argument.data());
  return RunCommandLine(static_cast<int>(words.size()), words.data());
}

std::vector<std::string> Strings(const std::vector<nb::bytes>& all) {
  std::vector<std::string> strings;
  strings.reserve(all.size());
  for (const nb::bytes& one : all) strings.emplace_back(one.c_str(), one.size());
  return strings;
}

void AddCommands(nb::module_& m) {
  m.def("version", &Version);
  m.def("run_command",
        [](const std::vector<nb::bytes>& program, const std::vector<nb::bytes>& arguments) {
          std::vector<std::string> first = Strings(program), rest = Strings(arguments);
          const nb::gil_scoped_release no_gil;
          return RunCommand(std::move(first), std::move(rest));
        });
  m.def("report_page", [](const std::vector<Path>& folders) { return Decoded(ReportOf(folders)); });
  m.def("routes_page", [](const std::string& routes, const std::string& title) {
    return RoutesAsPage(nlohmann::ordered_json::parse(routes), title);
  });
}

}  // namespace

void FailWith(const nb::python_error& exception) {
  Py_XDECREF(std::exchange(cause, exception.value().inc_ref().ptr()));
  // what() would also list every frame outside the call.
  const nb::object lines =
      nb::module_::import_("traceback").attr("format_exception")(exception.value());
  text_of_cause =
      nb::bytes(nb::str("").attr("join")(lines).attr("rstrip")().attr("encode")("utf-8", "replace"))
          .c_str();
  throw Error(ErrorCode::kInternal, text_of_cause);
}

void CheckSignals() {
  const nb::gil_scoped_acquire gil;
  if (PyErr_CheckSignals() != 0) FailWith(nb::python_error());
}

}  // namespace starmoe::python

// NOLINTNEXTLINE(performance-unnecessary-value-param): the macro declares the parameter.
NB_MODULE(_core, module) {
  using namespace starmoe::python;  // NOLINT(google-build-using-namespace)
  nb::set_leak_warnings(false);     // Registered routers are kept until the process ends.
  nb::register_exception_translator([](const std::exception_ptr& thrown, void*) {
    try {
      std::rethrow_exception(thrown);
    } catch (const starmoe::Error& error) {
      Raise(error);
    }
  });
  starmoe::SendMessagesTo(WriteToPython);
  AddCommands(module);
  AddTensorOps(module);
  AddRouters(module);
  AddModels(module);
  AddRuns(module);
}
