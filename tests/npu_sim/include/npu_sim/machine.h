// The instructions of the emulated core. The API headers check types and lower each call to one of
// these; ../../src executes it and checks every other rule.
#pragma once

#include <cstddef>
#include <cstdint>

#pragma GCC visibility push(default)
namespace npu_sim {

constexpr int64_t kBlockBytes = 32;
constexpr int64_t kRepeatBytes = 256;

enum Pipe { kScalar, kVector, kLoad, kStore, kPipes };

struct Event {
  Pipe from;
  Pipe to;
};

// A byte offset into UB, with the bounds of the buffer that it was derived from.
struct Ub {
  int64_t at = 0;
  int64_t begin = 0;
  int64_t end = 0;
};

// Stops the launch. The error surfaces at the next synchronisation, as a fault on the chip does.
[[noreturn]] void Fail(const char* format, ...) __attribute__((format(printf, 1, 2)));

struct Grid {
  int64_t blocks;
  void* stream;
};

// Queues body(arguments) for every block. The arguments are copied. `instructions` counts those of
// the body.
void Launch(int arch, const Grid& grid, const void* src, const void* dst, void (*body)(const void*),
            const void* arguments, size_t argument_bytes, int64_t* instructions);
int64_t BlockIndex();
int64_t BlockCount();

void OpenPipe(void* pipe);
void ClosePipe();
void* CurrentPipe();
Ub Allocate(int64_t bytes);
int CreateQueue(Event filled, int depth, int buffers, int64_t bytes);
Ub AllocTensor(int queue);
void EnQue(int queue, const Ub& tensor);
Ub DeQue(int queue);
void FreeTensor(int queue, const Ub& tensor);

int FreeEventId(Event event);
void SetFlag(Event event, int id);
void WaitFlag(Event event, int id);
void Barrier(Pipe pipe);  // kPipes stands for all of them

uint64_t Address(const Ub& ub);
void ScalarRead(const Ub& ub, void* value, int64_t bytes);
void ScalarWrite(const Ub& ub, const void* value, int64_t bytes);

struct Dma {
  int64_t elem_bytes;
  int64_t rows;
  int64_t row_bytes;
  int64_t gm_gap_bytes;
  int64_t ub_gap_blocks;
};

struct DmaPadding {
  int64_t left_elems = 0;
  int64_t right_elems = 0;
  const void* value = nullptr;  // null leaves the padding undefined
};

void Load(const Ub& dst, uintptr_t src, const Dma& dma, const DmaPadding& padding);
void Store(uintptr_t dst, const Ub& src, const Dma& dma);

// Strides are in blocks.
struct Operand {
  Ub ub;
  int64_t elem_bytes = 0;  // 0: the instruction has no such operand
  int64_t block_stride = 1;
  int64_t repeat_stride = 8;
};

// The first `count` elements of the operands, or of each repeat if `repeated`.
struct Lanes {
  int64_t count;
  bool repeated = false;
  int64_t repeats = 1;
};

struct Elementwise {
  const char* name;
  // Null for a plain move, which keeps track of undefined bytes one by one.
  void (*run)(void* dst, const void* a, const void* b, int64_t count, const void* scalar);
  const void* scalar;
  Lanes lanes;
  Operand dst;
  Operand a = {};
  Operand b = {};
};

void Execute(const Elementwise& instruction);
void Gather(const Ub& dst, const Ub& src, const Ub& offsets, int64_t base_bytes, int64_t count,
            int64_t elem_bytes);

struct BlockTranspose {
  int64_t elem_bytes;
  bool dst_high_half;
  bool src_high_half;
  int64_t repeats;
  int64_t dst_repeat_stride;
  int64_t src_repeat_stride;
};

void Transpose(const uint64_t* dst, const uint64_t* src, const BlockTranspose& instruction);

float HalfToFloat(uint16_t bits) __attribute__((const));
uint16_t FloatToHalf(float value) __attribute__((const));
float BfloatToFloat(uint16_t bits) __attribute__((const));
uint16_t FloatToBfloat(float value) __attribute__((const));

}  // namespace npu_sim
#pragma GCC visibility pop
