"""What `python -m torch_layoutops` runs."""
