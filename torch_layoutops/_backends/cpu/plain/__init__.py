"""Plain plans: the geometry as it is, and the extents of a tile.

One takes microseconds to make, and its size depends on nothing but the number of dims. Every new
shape pays for this code, so it calls and allocates as little as it can.
"""
