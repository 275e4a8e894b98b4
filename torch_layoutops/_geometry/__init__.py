"""Shape rules and argument checks, shared by every back end and by the fake kernels."""
