// Runs a plain plan, which lists no steps: each tile's boxes follow from the geometry as it goes.
#pragma once

#include "runtime/executor.h"

namespace layoutops {

// Each runs one of `shares` equal parts of the tiles.
void run_plain_pad(const Call& call, int share, int shares, Byte* scratch);
void run_plain_windows(const Call& call, int share, int shares, Byte* scratch);
void run_plain_products(const Call& call, int share, int shares, Byte* scratch);
void run_plain_pixels(const Call& call, int share, int shares, Byte* scratch);

}  // namespace layoutops
