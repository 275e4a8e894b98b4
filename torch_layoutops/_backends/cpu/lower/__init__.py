"""From loop nests to tiles and steps, for every op."""
