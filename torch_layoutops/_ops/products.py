"""aggregate, correlate and splat. The gradients of each are the other two."""

from collections.abc import Callable
from typing import Any

import torch.nn.functional as F
from torch import Tensor

from .._backends.aten import products as aten
from .._geometry.checks import Shape, known_empty
from .._geometry.products import Products, products, require_pair, require_shape, sets_of
from .._geometry.tasks import Aggregate, Correlate, Product, Splat
from .launches import Op
from .registration import register
from .spec import Example, OpSpec, Outline, Passage

# After the tensors, and any output_size, every rule calls these `window`.
_WINDOW = "SymInt[] kernel_size, SymInt[] dilation, SymInt[] padding, SymInt[] stride, str[] mode"


def _task(kind: type[Product], found: Products, shape: Shape) -> Product:
    return kind(found, shape=shape, reads=not known_empty(found.query_shape), adds=True)


def _for_weights(op: str, image: Shape, weights: Tensor, window: Any) -> Products:
    rank = len(window[0])
    sets = sets_of(op, "weights", weights.shape, "N, G", "T, ", rank)
    found = products(op, image, weights.shape[1], sets, window[:4], window[4])
    require_shape(op, "weights", weights.shape, found.weights_shape, rank)
    return found


def _check_aggregate(x: Tensor, weights: Tensor, *window: Any) -> Product:
    require_pair("aggregate", ("input", "weights"), x, weights)
    found = _for_weights("aggregate", x.shape, weights, window)
    return _task(Aggregate, found, found.query_shape)


def _check_correlate(x: Tensor, query: Tensor, *window_and_groups: Any) -> Product:
    op, (*window, modes, groups) = "correlate", window_and_groups
    require_pair(op, ("input", "query"), x, query)
    sets = sets_of(op, "query", query.shape, "N, C", "", len(window[0]))
    found = products(op, x.shape, groups, sets, tuple(window), modes)
    require_shape(op, "query", query.shape, found.query_shape)
    return _task(Correlate, found, found.weights_shape)


def _check_splat(values: Tensor, weights: Tensor, size: Shape, *window: Any) -> Product:
    require_pair("splat", ("values", "weights"), values, weights)
    sets_of("splat", "values", values.shape, "N, C", "", rank := len(window[0]))
    if len(size) != rank:
        raise RuntimeError(f"splat: expected output_size to have {rank} entries, but got {size}")
    found = _for_weights("splat", (*values.shape[:2], *size), weights, window)
    require_shape("splat", "values", values.shape, found.query_shape)
    return _task(Splat, found, found.padding.input_shape)


def _to_image(image: Outline, values: Tensor, weights: Tensor, *window: Any) -> Tensor:
    return splat(values, weights, tuple(image.shape[2:]), *window[:5])


def _to_weights(weights: Outline, image: Tensor, query: Tensor, *window: Any) -> Tensor:
    return correlate(image, query, *window, weights.shape[1]).sum_to_size(weights.shape)


def _as_batch(op: Callable[[], Op]) -> Callable[..., Tensor]:
    """Make an op's rule for vmap, which merges the mapped dim into N."""

    def batched(first: Tensor, second: Tensor, *args: Any) -> Tensor:
        op().task(first.new_empty(first.shape[1:]), second.new_empty(second.shape[1:]), *args)
        leading = first.shape[:2]
        second = second.expand(*leading, *second.shape[2:])
        return op()(first.flatten(0, 1), second.flatten(0, 1), *args).unflatten(0, leading)

    return batched


def _passages(task: Product, *args: Any) -> list[Passage]:
    """Only the batch can stay sharded. Weights that all images share go whole to every rank."""
    return [Passage((0, 0), 0)]


def _columns(x: Tensor) -> Tensor:
    return F.unfold(x, 5, padding=2).view(2, 4, 16, 25, 28, 28)


def _stock_splat(values: Tensor, weights: Tensor) -> Tensor:
    columns = values.view(2, 4, 16, 1, -1) * weights.view(2, 4, 1, 25, -1)
    return F.fold(columns.flatten(1, 3), 28, 5, padding=2)


_IMAGE, _WEIGHTS = (2, 64, 28, 28), (2, 4, 25, 28, 28)
_EXAMPLE_WINDOW = (5, 5), (1, 1), (2, 2), (1, 1), ("constant",) * 2

aggregate: Op = register(
    OpSpec(
        schema=f"aggregate(Tensor input, Tensor weights, {_WINDOW}) -> Tensor",
        check=_check_aggregate,
        in_aten=aten.aggregate,
        gradients=[
            lambda grad, x, weights, *window: _to_image(x, grad, weights, *window),
            lambda grad, x, weights, *window: _to_weights(weights, x, grad, *window),
        ],
        autocasts=True,
        batched=_as_batch(lambda: aggregate),
        passages=_passages,
        example=Example(
            "aggregate",
            [_IMAGE, _WEIGHTS],
            _EXAMPLE_WINDOW,
            lambda x, weights: (_columns(x) * weights.unsqueeze(2)).sum(3).flatten(1, 2),
        ),
    )
)
correlate: Op = register(
    OpSpec(
        schema=f"correlate(Tensor input, Tensor query, {_WINDOW}, SymInt groups) -> Tensor",
        check=_check_correlate,
        in_aten=aten.correlate,
        gradients=[
            lambda grad, x, query, *window: _to_image(x, query, grad, *window),
            lambda grad, x, query, *window: aggregate(x, grad, *window[:5]),
        ],
        autocasts=True,
        batched=_as_batch(lambda: correlate),
        passages=_passages,
        example=Example(
            "correlate",
            [_IMAGE, _IMAGE],
            (*_EXAMPLE_WINDOW, 4),
            lambda x, query: (_columns(x) * query.view(2, 4, 16, 1, 28, 28)).sum(2),
        ),
    )
)
splat: Op = register(
    OpSpec(
        schema=f"splat(Tensor values, Tensor weights, SymInt[] output_size, {_WINDOW}) -> Tensor",
        check=_check_splat,
        in_aten=aten.splat,
        gradients=[
            lambda grad, values, weights, size, *window: aggregate(grad, weights, *window),
            lambda grad, values, weights, size, *window: _to_weights(
                weights, grad, values, *window
            ),
        ],
        autocasts=True,
        batched=_as_batch(lambda: splat),
        passages=_passages,
        example=Example("splat", [_IMAGE, _WEIGHTS], ((28, 28), *_EXAMPLE_WINDOW), _stock_splat),
    )
)
