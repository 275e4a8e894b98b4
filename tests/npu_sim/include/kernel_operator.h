// Host emulation of the part of Ascend C that the kernels use. See docs/npu_emulator.md.
#pragma once

#include "npu_sim/buffers.h"
#include "npu_sim/copies.h"
#include "npu_sim/grid.h"
#include "npu_sim/rearrange.h"
#include "npu_sim/vector.h"
