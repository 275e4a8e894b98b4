"""Planners for the Ascend C kernels: pure functions from a geometry and a chip to launches."""
