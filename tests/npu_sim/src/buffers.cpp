// UB itself, its division into buffers, and queues, which are built from flags as they are on the
// chip.

#include <cinttypes>
#include <cstring>
#include <deque>
#include <vector>

#include "core.h"

namespace npu_sim {

alignas(kBlockBytes) uint8_t ub_data[kMaxUbBytes];
uint8_t ub_undefined[kMaxUbBytes];

namespace {

constexpr size_t kMaxBuffers = 64;

struct Slot {
  Ub ub;
  enum { kFree, kHeld, kQueued } state = kFree;
  int pending_flag = -1;  // set by EnQue or FreeTensor, for the next holder to wait on
};

struct Queue {
  Event filled;
  size_t depth;
  std::vector<Slot> slots;
  std::deque<size_t> queued = {};
  size_t next = 0;

  Event Emptied() const { return {filled.to, filled.from}; }
};

void* open_pipe;
std::vector<Ub> buffers;
std::vector<Queue> queues;

Queue& QueueOf(int queue) {
  if (queue < 0) Fail("queue: used before InitBuffer");
  return queues[queue];
}

size_t HeldSlot(const Queue& queue, const Ub& tensor) {
  for (size_t i = 0; i < queue.slots.size(); ++i) {
    if (queue.slots[i].ub.at == tensor.begin && queue.slots[i].state == Slot::kHeld) return i;
  }
  Fail("queue: the tensor was not taken from this queue, or was already given back");
}

void HandOver(Slot& slot, Event event) {
  slot.pending_flag = ReserveEventId(event);
  SetFlag(event, slot.pending_flag);
}

Ub Take(Slot& slot, Event event) {
  if (slot.pending_flag >= 0) {
    WaitFlag(event, slot.pending_flag);
    ReleaseEventId(event, slot.pending_flag);
  }
  slot.pending_flag = -1;
  slot.state = Slot::kHeld;
  return slot.ub;
}

}  // namespace

void ResetBuffers() {
  open_pipe = nullptr;
  buffers.clear();
  queues.clear();
}

void OpenPipe(void* pipe) {
  if (open_pipe) Fail("queue: a kernel may have only one live TPipe");
  open_pipe = pipe;
}

void ClosePipe() {
  for (Queue& queue : queues) {
    for (Slot& slot : queue.slots) {
      if (slot.state == Slot::kFree) Take(slot, queue.Emptied());
    }
  }
  Barrier(kPipes);
  ResetBuffers();
}

void* CurrentPipe() {
  if (!open_pipe) Fail("queue: there is no live TPipe");
  return open_pipe;
}

Ub Allocate(int64_t bytes) {
  if (bytes == 0) Fail("field out of range: InitBuffer of 0 bytes");
  const int64_t begin = buffers.empty() ? 0 : buffers.back().end;
  const int64_t end = begin + (bytes + kBlockBytes - 1) / kBlockBytes * kBlockBytes;
  if (end > TheSoc().ub_bytes) {
    Fail("UB overflow: the buffers take %" PRId64 " bytes of %" PRId64, end, TheSoc().ub_bytes);
  }
  if (buffers.size() == kMaxBuffers) Fail("UB overflow: more than %zu buffers", kMaxBuffers);
  std::memset(ub_undefined + begin, 1, end - begin);
  return buffers.emplace_back(Ub{begin, begin, end});
}

int CreateQueue(Event filled, int depth, int slots, int64_t bytes) {
  if (slots == 0) Fail("field out of range: a queue of 0 buffers");
  Queue& queue = queues.emplace_back(Queue{filled, static_cast<size_t>(depth), {}});
  for (int i = 0; i < slots; ++i) queue.slots.push_back({Allocate(bytes)});
  return static_cast<int>(queues.size()) - 1;
}

Ub AllocTensor(int id) {
  Queue& queue = QueueOf(id);
  for (size_t tries = 0; tries < queue.slots.size(); ++tries) {
    Slot& slot = queue.slots[queue.next++ % queue.slots.size()];
    if (slot.state == Slot::kFree) return Take(slot, queue.Emptied());
  }
  Fail("queue: AllocTensor finds no free buffer, so it hangs");
}

void EnQue(int id, const Ub& tensor) {
  Queue& queue = QueueOf(id);
  if (queue.queued.size() == queue.depth) Fail("queue: EnQue beyond the depth of %zu", queue.depth);
  Slot& slot = queue.slots[queue.queued.emplace_back(HeldSlot(queue, tensor))];
  slot.state = Slot::kQueued;
  HandOver(slot, queue.filled);
}

Ub DeQue(int id) {
  Queue& queue = QueueOf(id);
  if (queue.queued.empty()) Fail("queue: DeQue from an empty queue");
  Slot& slot = queue.slots[queue.queued.front()];
  queue.queued.pop_front();
  return Take(slot, queue.filled);
}

void FreeTensor(int id, const Ub& tensor) {
  Queue& queue = QueueOf(id);
  Slot& slot = queue.slots[HeldSlot(queue, tensor)];
  slot.state = Slot::kFree;
  HandOver(slot, queue.Emptied());
}

uint64_t Address(const Ub& ub) { return reinterpret_cast<uintptr_t>(ub_data) + ub.at; }

Ub BufferHolding(uint64_t address) {
  const auto at = static_cast<int64_t>(address - Address({}));
  for (const Ub& buffer : buffers) {
    if (buffer.begin <= at && at < buffer.end) return {at, buffer.begin, buffer.end};
  }
  Fail("UB overflow: address %" PRId64 " is in no buffer", at);
}

void MoveUb(int64_t dst, int64_t src, int64_t bytes) {
  std::memmove(ub_data + dst, ub_data + src, bytes);
  std::memmove(ub_undefined + dst, ub_undefined + src, bytes);
}

bool AnyUndefined(int64_t at, int64_t bytes) { return std::memchr(ub_undefined + at, 1, bytes); }

void ScalarRead(const Ub& ub, void* value, int64_t bytes) {
  Issue(kScalar, "GetValue", __builtin_return_address(0));
  AccessUb(Access::kRead, ub, 0, bytes);
  if (AnyUndefined(ub.at, bytes)) Fail("uninitialised: GetValue reads UB that holds no value");
  std::memcpy(value, ub_data + ub.at, bytes);
}

void ScalarWrite(const Ub& ub, const void* value, int64_t bytes) {
  Issue(kScalar, "SetValue", __builtin_return_address(0));
  AccessUb(Access::kWrite, ub, 0, bytes);
  std::memcpy(ub_data + ub.at, value, bytes);
  std::memset(ub_undefined + ub.at, 0, bytes);
}

}  // namespace npu_sim
