// Runs a plain plan, which lists no steps: each tile's boxes follow from the geometry as it goes.
#pragma once

#include "executor.h"

namespace layoutops {

// One of `shares` equal parts of the tiles.
void run_plain(const Call& call, int share, int shares, Byte* scratch);

}  // namespace layoutops
