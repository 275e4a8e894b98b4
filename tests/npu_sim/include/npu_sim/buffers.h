// Tensors, the buffers and queues that hand them out, and flags.
#pragma once

#include "types.h"

namespace AscendC {

enum class TPosition { VECIN, VECOUT, VECCALC };
enum class CacheMode : uint8_t { CACHE_MODE_DISABLE, CACHE_MODE_NORMAL };
using TEventID = int8_t;

// Each value is its source pipe in one hex digit, then its destination pipe.
enum class HardEvent : uint8_t {
  S_V = 0x01,
  S_MTE2 = 0x02,
  S_MTE3 = 0x03,
  V_S = 0x10,
  V_MTE2 = 0x12,
  V_MTE3 = 0x13,
  MTE2_S = 0x20,
  MTE2_V = 0x21,
  MTE2_MTE3 = 0x23,
  MTE3_S = 0x30,
  MTE3_V = 0x31,
  MTE3_MTE2 = 0x32,
};

constexpr npu_sim::Event PipesOf(HardEvent event) {
  const auto digits = static_cast<int>(event);
  return {static_cast<npu_sim::Pipe>(digits / 16), static_cast<npu_sim::Pipe>(digits % 16)};
}

template <HardEvent kEvent>
void SetFlag(int32_t id) {
  npu_sim::SetFlag(PipesOf(kEvent), id);
}

template <HardEvent kEvent>
void WaitFlag(int32_t id) {
  npu_sim::WaitFlag(PipesOf(kEvent), id);
}

template <pipe_t kPipe>
void PipeBarrier() {
  static_assert(kPipe != PIPE_S, "the scalar pipe takes no barrier");
  npu_sim::Barrier(static_cast<npu_sim::Pipe>(kPipe));
}

template <typename T>
struct LocalTensor {
  LocalTensor operator[](uint32_t offset) const {
    return {{ub.at + int64_t{offset} * kElemBytes, ub.begin, ub.end}};
  }
  template <typename U>
  LocalTensor<U> ReinterpretCast() const {
    return {ub};
  }
  T GetValue(uint32_t index) const {
    T value;
    npu_sim::ScalarRead((*this)[index].ub, &value, kElemBytes);
    return value;
  }
  void SetValue(uint32_t index, T value) const {
    npu_sim::ScalarWrite((*this)[index].ub, &value, kElemBytes);
  }
  uint64_t GetPhyAddr(uint32_t offset = 0) const { return npu_sim::Address((*this)[offset].ub); }

  static constexpr int64_t kElemBytes = sizeof(T);
  npu_sim::Ub ub;
};

// No GetValue or SetValue: scalar GM stores sit in a cache that is not coherent between cores.
template <typename T>
struct GlobalTensor {
  void SetGlobalBuffer(__gm__ T* buffer, uint64_t = 0) {
    address = reinterpret_cast<uintptr_t>(buffer);
  }
  void SetL2CacheHint(CacheMode) {}  // there is no L2 here
  GlobalTensor operator[](uint64_t offset) const { return {address + offset * sizeof(T)}; }

  uintptr_t address = 0;
};

template <TPosition kSrc, TPosition kDst, int32_t kDepth>
struct TQueBind {
  static_assert(kSrc != TPosition::VECCALC && kDst != TPosition::VECCALC &&
                    (kSrc == kDst || kSrc == TPosition::VECIN),
                "only VECIN, VECOUT and VECIN to VECOUT queues are emulated");
  static constexpr npu_sim::Event kFilled = {
      kSrc == TPosition::VECIN ? npu_sim::kLoad : npu_sim::kVector,
      kDst == TPosition::VECOUT ? npu_sim::kStore : npu_sim::kVector};

  template <typename T>
  LocalTensor<T> AllocTensor() {
    return {npu_sim::AllocTensor(queue)};
  }
  template <typename T>
  bool EnQue(const LocalTensor<T>& tensor) {
    npu_sim::EnQue(queue, tensor.ub);
    return true;
  }
  template <typename T>
  LocalTensor<T> DeQue() {
    return {npu_sim::DeQue(queue)};
  }
  template <typename T>
  void FreeTensor(LocalTensor<T>& tensor) {
    npu_sim::FreeTensor(queue, tensor.ub);
  }

  int queue = -1;
};

template <TPosition kPosition, int32_t kDepth>
struct TQue : TQueBind<kPosition, kPosition, kDepth> {};

template <TPosition kPosition = TPosition::VECCALC>
struct TBuf {
  template <typename T>
  LocalTensor<T> Get() {
    return {ub};
  }

  npu_sim::Ub ub;
};

enum class Hardware { UB };

template <Hardware kMemory = Hardware::UB>
struct LocalMemAllocator {
  template <typename T>
  LocalTensor<T> Alloc(uint32_t count) {
    return {npu_sim::Allocate(count * LocalTensor<T>::kElemBytes)};
  }
};

struct TPipe {
  TPipe() { npu_sim::OpenPipe(this); }
  TPipe(const TPipe&) = delete;
  ~TPipe() { npu_sim::ClosePipe(); }

  template <TPosition kSrc, TPosition kDst, int32_t kDepth>
  bool InitBuffer(TQueBind<kSrc, kDst, kDepth>& que, uint8_t buffers, uint32_t bytes) {
    que.queue = npu_sim::CreateQueue(que.kFilled, kDepth, buffers, bytes);
    return true;
  }
  template <TPosition kPosition>
  bool InitBuffer(TBuf<kPosition>& buffer, uint32_t bytes) {
    buffer.ub = npu_sim::Allocate(bytes);
    return true;
  }

  TEventID FetchEventID(HardEvent event) { return npu_sim::FreeEventId(PipesOf(event)); }
};

}  // namespace AscendC

inline AscendC::TPipe* GetTPipePtr() {
  return static_cast<AscendC::TPipe*>(npu_sim::CurrentPipe());
}
