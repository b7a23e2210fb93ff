#pragma once

namespace starmoe {

// Runs the whole `starmoe` program, with any plug-ins that were added. Returns its exit status.
int RunCommandLine(int argc, char** argv);

}  // namespace starmoe
