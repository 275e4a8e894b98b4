"""Chooses the seeded sample of each test's matrix that runs without --slow."""

import random
from collections import Counter
from itertools import combinations


def _coordinates(item):
    """One for each `parametrize` mark, and for each other parameter, such as a fixture's."""
    params, axes = dict(item.callspec.params), []
    for mark in item.iter_markers("parametrize"):
        names = mark.args[0].split(",") if isinstance(mark.args[0], str) else mark.args[0]
        axes.append([params.pop(name.strip()) for name in names])
    axes += [[value] for value in params.values()]
    return [(place, *map(id, values)) for place, values in enumerate(axes)]


def sample(items):
    """Every two values of any two parameters still meet in some case. A test marked `sampled(n)`
    is too slow for that, and has each value in n cases."""
    seen, dropped = Counter(), set()
    matrices = [item for item in items if hasattr(item, "callspec")]
    for item in sorted(matrices, key=lambda item: random.Random(item.nodeid).random()):
        test, values = item.nodeid.partition("[")[0], _coordinates(item)
        mark = item.get_closest_marker("sampled")
        times, together = (mark.args[0], 1) if mark else (1, min(len(values), 2))
        groups = [(test, group) for group in combinations(values, together)]
        if all(seen[group] >= times for group in groups):
            dropped.add(item)
        else:
            seen.update(groups)
    return [item for item in items if item not in dropped]
