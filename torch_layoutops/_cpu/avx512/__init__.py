"""Plans by tables, which only the AVX-512 kernels run."""
