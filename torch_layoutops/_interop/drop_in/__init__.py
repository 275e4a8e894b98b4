"""patch() and convert(), which run our ops in place of stock's."""
