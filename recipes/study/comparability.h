#pragma once

#include "recipes/study/study.h"

namespace starmoe {

// Makes the arms' figures mean the same, before any is trained. Unlike tokenizers are compared in
// bits per byte, and `precision: auto` follows the cells on disk. Rejects arms that would be scored
// on different held-out data. `file` names the study in messages.
void MakeComparable(const Path& file, Study& study);

}  // namespace starmoe
