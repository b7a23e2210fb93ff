#pragma once

#include <cstdint>

namespace starmoe::cli {

// A cell's process exits with this if its training has diverged, which does not stop the others.
inline constexpr int kCellDiverged = 3;

// Runs this command again for each cell, with --cell, --slot and --fingerprint, `jobs` at a time
// and each on its share of the threads. A failure or a signal has the others save and stop. Returns
// that exit status, or else kCellDiverged or 0.
int RunCellsSideBySide(int64_t cells, int64_t jobs, uint64_t fingerprint);

}  // namespace starmoe::cli
