"""The Gather kernels, which take any col2im or im2col."""
