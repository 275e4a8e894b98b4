// Ordering between pipes, for the buffers that no queue covers.
#pragma once

#include "kernel_operator.h"

namespace layoutops {

// What is issued to the event's second pipe from here on waits for all that has been issued to its
// first. The flag is consumed at once, so it needs no reserved id and none is left set.
template <AscendC::HardEvent kEvent>
__aicore__ inline void Fence() {
  const auto id = GetTPipePtr()->FetchEventID(kEvent);
  AscendC::SetFlag<kEvent>(id);
  AscendC::WaitFlag<kEvent>(id);
}

// Orders a vector instruction after the last one. Atlas A2 and A3 do not do so in hardware.
__aicore__ inline void Then() { AscendC::PipeBarrier<PIPE_V>(); }

}  // namespace layoutops
