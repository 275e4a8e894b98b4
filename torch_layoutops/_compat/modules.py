"""Parts of torch.nn's modules. Subclasses all over the ecosystem rely on these same names."""

from typing import Any

from torch import Tensor

from .lookup import required

tree_leaves = required("torch.utils._pytree", "tree_leaves")
tree_map_only = required("torch.utils._pytree", "tree_map_only")

CONV_FORWARD = "_conv_forward"  # a conv's method of its input, its weight and its bias
REPLICATE = "_replicate_for_data_parallel"  # a module's method that makes a shallow copy


def stock_sides(conv: Any) -> list[int]:
    """What a stock conv gives to `F.pad`. It works these out once, when it is made."""
    return conv._reversed_padding_repeated_twice


def set_stock_sides(conv: Any, sides: list[int]) -> None:
    conv._reversed_padding_repeated_twice = list(sides)


def member_tables(module: Any) -> tuple[Any, ...]:
    """Return the mappings that hold its attributes, parameters, buffers and children."""
    return vars(module), module._parameters, module._buffers, module._modules


def check_input_dim(circular_pad: Any, input: Tensor) -> None:
    circular_pad._check_input_dim(input)


class OwnConvolution:
    """A conv whose subclasses reach `_convolve` through the method that stock's subclasses call."""

    def _conv_forward(self: Any, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        return self._convolve(input, weight, bias)
