"""The kernel that moves a tensor from one layout to another."""
