#pragma once

namespace starmoe {

// The whole `starmoe` program, with any types that have been added. Returns its exit status.
int RunCommandLine(int argc, char** argv);

}  // namespace starmoe
