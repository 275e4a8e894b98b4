// Index arithmetic on the vector unit, for the tables of Gather.
//
// It is in float32, because Atlas A2 and A3 have no vector integer division. On whole numbers below
// 2^21, all of it is exact. Nearly every step needs the one before, so each ends with a barrier.
#pragma once

#include "common/flags.h"
#include "common/split.h"
#include "kernel_operator.h"

namespace layoutops {

using Lane = AscendC::LocalTensor<float>;

constexpr int32_t kBeyondUb = 1 << 20;  // as an offset

__aicore__ inline float Real(int64_t n) { return static_cast<float>(static_cast<int32_t>(n)); }

struct Indices {
  int32_t count;  // entries in each lane

  // On Atlas A2 and A3, CreateVecIndex starts with scalar stores and then takes one instruction
  // for each repeat. So it makes only the first repeat, and doubling makes the rest.
  __aicore__ inline void CountFrom(const Lane& dst, int32_t first) const {
    constexpr int32_t kRepeatElems = 64;
    Fence<AscendC::HardEvent::V_S>();
    AscendC::CreateVecIndex(dst, Real(first), static_cast<uint32_t>(Least(count, kRepeatElems)));
    Then();
    for (int32_t done = kRepeatElems; done < count; done *= 2) {
      AscendC::Adds(dst[done], dst, Real(done), static_cast<int32_t>(Least(done, count - done)));
      Then();
    }
  }

  // dst = floor((src + shift) / divisor). The added half keeps the product clear of an integer by
  // more than the reciprocal's error.
  __aicore__ inline void Divide(const Lane& dst, const Lane& src, int64_t shift,
                                int64_t divisor) const {
    AscendC::Adds(dst, src, Real(shift) + 0.5f, count);
    Then();
    AscendC::Muls(dst, dst, 1.0f / Real(divisor), count);
    Then();
    AscendC::Cast(dst, dst, AscendC::RoundMode::CAST_FLOOR, count);
    Then();
  }

  // `rest` becomes the remainder.
  __aicore__ inline void Split(const Lane& quotient, const Lane& rest, int64_t divisor) const {
    Divide(quotient, rest, 0, divisor);
    AddScaled(rest, quotient, -divisor);
  }

  __aicore__ inline void Shift(const Lane& dst, const Lane& src, int64_t by) const {
    AscendC::Adds(dst, src, Real(by), count);
    Then();
  }

  __aicore__ inline void Scale(const Lane& dst, const Lane& src, int64_t by) const {
    AscendC::Muls(dst, src, Real(by), count);
    Then();
  }

  __aicore__ inline void AddScaled(const Lane& dst, const Lane& src, int64_t by) const {
    AscendC::Axpy(dst, src, Real(by), count);
    Then();
  }

  __aicore__ inline void AtLeast(const Lane& dst, const Lane& src, int64_t bound) const {
    AscendC::Maxs(dst, src, Real(bound), count);
    Then();
  }

  __aicore__ inline void AtMost(const Lane& dst, const Lane& src, int64_t bound) const {
    AscendC::Mins(dst, src, Real(bound), count);
    Then();
  }

  __aicore__ inline void Multiply(const Lane& dst, const Lane& by) const {
    AscendC::Mul(dst, dst, by, count);
    Then();
  }

  // In place, as Gather takes them.
  __aicore__ inline void ToIntegers(const Lane& lane) const {
    AscendC::Cast(lane.ReinterpretCast<int32_t>(), lane, AscendC::RoundMode::CAST_RINT, count);
    Then();
  }
};

}  // namespace layoutops
