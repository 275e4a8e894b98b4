// The walker of from_pixels. A thread takes whole rows of the output, each in runs that are alike.
#include "boundary.h"
#include "plain.h"

namespace layoutops {

namespace {

void resize_into(Byte* scratch, const Call& call, Index image, Index row) {
  const Program& program = *call.program;
  const ResizedRow resized{*program.parts.as<Frames>(),
                           image,
                           row,
                           {call.input, call.other, call.third},
                           {call.input + program.input_bytes, call.other + program.other_bytes,
                            call.third + program.third_bytes}};
  Step step{};
  Operands at{};
  step.kind = Kind::kResize, at.dst = scratch, at.resized = &resized;
  call.run_step(step, at);
}

}  // namespace

void run_plain_pixels(const Call& call, int share, int shares, Byte* scratch) {
  const Program& program = *call.program;
  const Frames& frames = *program.parts.as<Frames>();
  const PadDim &rows = frames.dims[0], &columns = frames.dims[1];
  Step step{};
  step.kind = Kind::kPixels, step.number = program.number;
  const Index all = frames.images * rows.padded, each = all / shares, spare = all % shares;
  const Index begin = share * each + std::min<Index>(share, spare);
  Index image = begin / rows.padded, y = begin % rows.padded;
  for (Index left = each + (share < spare); left > 0; --left) {
    const Stretch row = sources(rows, y);
    const Index row_start = image * frames.dst_stride + y * rows.dst_stride;
    const Byte* const src = frames.resizing.size ? scratch : call.input + image * frames.src_stride;
    if (frames.resizing.size && row.terms) resize_into(scratch, call, image, row.first);
    for (Index x = 0; x < columns.padded;) {
      Stretch next = row.terms ? sources(columns, x) : Stretch{columns.padded};
      if (rows.rolls && row.step < 0) next = across_pole(columns, next);
      const Index count = std::min(next.count, columns.padded - x);
      const PixelRun run{frames, row.first, next.first, next.step, count, !next.terms};
      call.run_step(
          step,
          {src, call.output + (row_start + x * columns.dst_stride) * program.item_bytes, call.input,
           call.input + program.input_bytes, call.fill, 0, program.ahead_bytes, &run});
      x += count;
    }
    if (++y == rows.padded) y = 0, ++image;
  }
}

}  // namespace layoutops
