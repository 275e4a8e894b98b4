"""Plans aggregate, correlate and splat. They have one plan, which is made at the first call."""

from math import prod

from torch import Tensor

from ..._geometry.checks import ceil_div
from ..._geometry.nests import dense_strides, reach_elems
from ..._geometry.tasks import Correlate, Product, Splat
from . import tuning
from .lower.element import Element
from .plain.products import Planner, strides_of
from .program import Form, Number, Program


def has_plan(task: Product) -> bool:
    """Whether a plan is small enough: it lists every term of a sum, and every phase of a splat."""
    products = task.products
    phases = prod(min(a.stride, a.size) for a in products.axes) if isinstance(task, Splat) else 1
    largest = max(n for axis in products.axes for n in axis)
    return (
        products.taps * prod(products.sets) + 4 * phases <= tuning.MOST_PRODUCT_TERMS
        and largest < 2**31
    )


def program_for(task: Product, element: Element, first: Tensor, second: Tensor) -> Program:
    item, result_item = first.itemsize, (task.dtype or first.dtype).itemsize
    sums_channels = isinstance(task, Correlate)
    strides = [
        strides_of(task, first.shape, first.stride(), item, False),
        strides_of(task, second.shape, second.stride(), item, not sums_channels),
        strides_of(task, task.shape, dense_strides(task.shape), result_item, sums_channels),
    ]
    result_number = element.number if result_item == item else Number.F32
    contraction, scratch_bytes = Planner(task, strides, element.sum_bytes).plan(result_number)
    read = [reach_elems(x.shape, x.stride()) * item for x in (first, second)]
    written = prod(task.shape) * result_item
    work = prod(task.products.query_shape) * task.products.taps
    threads = ceil_div(sum(read) + written + work, tuning.THREAD_BYTES)
    head = read[0], read[1], 0, written, scratch_bytes, threads
    return Program(*head, Form.PRODUCTS, item, element.number, 0, [contraction])
