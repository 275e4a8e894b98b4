"""The loop nests that every reorder engine runs, interpreted in numpy."""

import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import oracles, strategies

from torch_layoutops._geometry.formats import transdata_reorder
from torch_layoutops._geometry.nests import boxes


@strategies.effort(4)
@given(data=st.data())
def test_boxes_write_each_cell_exactly_once(data):
    pair = data.draw(st.sampled_from(strategies.FORMAT_PAIRS[::-1]))
    sizes, src, dst = data.draw(strategies.format_calls(*pair).filter(lambda c: all(c.sizes)))
    stored, _ = oracles.places(src.name, sizes, *src[1:])
    x = torch.arange(1, np.prod(stored) + 1).view(stored)
    expected = oracles.pack(oracles.unpack(x, sizes, *src), *dst)
    options = strategies.transdata_options(sizes, src, dst)
    reorder = transdata_reorder(stored, x.itemsize, src.name, dst.name, *options)

    out, writes = np.zeros((2, expected.numel()), np.int64)
    for box in boxes(reorder, x.stride()):
        index = np.indices([loop.extent for loop in box.loops]).reshape(len(box.loops), -1)
        _, valid, src_strides, dst_strides = np.transpose(box.loops)
        cells = box.dst_offset + dst_strides @ index
        np.add.at(writes, cells, 1)
        out[cells] = (box.src_offset + src_strides @ index + 1) * (valid > index.T).all(1)
    assert (writes == 1).all()
    assert (out == expected.flatten().numpy()).all()
