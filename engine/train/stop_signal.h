#pragma once

namespace starmoe {

// While it exists, SIGTERM, SIGUSR1, SIGINT and SIGHUP are noted instead of ending the process, so
// that the step in hand can be finished and saved. A second SIGINT ends the process at once, or
// goes to the handler that an interpreter had set. Under nohup, SIGHUP stays ignored.
class StopSignal {
 public:
  StopSignal();
  ~StopSignal();
  StopSignal(const StopSignal&) = delete;
  StopSignal& operator=(const StopSignal&) = delete;

  // The signal's number, or 0.
  int received() const;
};

}  // namespace starmoe
