#pragma once

#include "../npu_sim/simt.h"

static_assert(npu_sim::k950, "this chip lacks SIMT");
