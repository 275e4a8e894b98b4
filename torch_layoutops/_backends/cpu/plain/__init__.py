"""Plain plans, which take microseconds to make."""
