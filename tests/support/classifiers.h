#pragma once

#include "tests/support/program.h"

namespace starmoe {

// Adds two tiny recipes that use every kind of dropout, and easy data for them:
//   bert.yaml  texts.csv (48 rows) and held_out.csv (21): `Review` and `Verdict`, good or poor
//   vit.yaml   photos/train (12 of each class) and photos/val (7): blue, green and red
// decoder.yaml has bert.yaml's data, and a decoder.
void AddClassifiers(const Workspace& work);

// A folder of that kind, with each channel's values divided by `dimming`.
void WritePhotos(const Workspace& work, const std::string& folder, int each, int dimming = 1);

}  // namespace starmoe
