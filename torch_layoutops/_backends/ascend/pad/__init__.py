"""The two kernels that take any pad and its gradient."""
