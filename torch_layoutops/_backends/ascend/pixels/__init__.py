"""The kernel of from_pixels."""
