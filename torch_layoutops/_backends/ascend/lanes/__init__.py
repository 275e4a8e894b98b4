"""The lanes kernel, which transposes a tile so that each of its cells is a whole block."""
