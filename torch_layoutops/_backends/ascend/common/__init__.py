"""What the planners of all the kernels share. The build loads parts of it without torch."""
