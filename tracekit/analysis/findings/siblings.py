"""Finds the modules that ought to cost the same."""

from collections import defaultdict
from collections.abc import Hashable
from typing import NamedTuple

from tracekit.analysis.module_tree import ModuleTree
from tracekit.analysis.results import ModuleRow

FEWEST_PEERS = 3  # of two, neither is the odd one


class Peers(NamedTuple):
    members: list[int]
    is_stack: bool  # no other module stands between them, to change the size of the data


def peer_groups(tree: ModuleTree, rows: list[ModuleRow]) -> list[Peers]:
    """Siblings that are built alike and called as often, and their counterparts one level down.

    So `blocks.*` is a group, and so is `blocks.*.mlp`. A shared module has no peers, as it serves
    several callers.
    """
    children: dict[int, list[int]] = defaultdict(list)
    for index, parent in enumerate(tree.parent.tolist()):
        children[parent].append(index)
    build = _builds(tree, children)

    def alike(members: list[tuple[Hashable, int]]) -> list[list[int]]:
        found: dict[Hashable, list[int]] = defaultdict(list)
        for key, index in members:
            if not rows[index].shared:
                found[key, build[index], rows[index].calls].append(index)
        return [group for group in found.values() if len(group) >= FEWEST_PEERS]

    groups = []
    for siblings in children.values():
        position = {index: place for place, index in enumerate(siblings)}
        for group in alike([(None, index) for index in siblings]):
            groups.append(Peers(group, position[group[-1]] - position[group[0]] < len(group)))
    for members, is_stack in groups:  # which grows as it is walked
        below = alike([place for member in members for place in enumerate(children[member])])
        groups += [Peers(group, is_stack) for group in below]
    return groups


def _builds(tree: ModuleTree, children: dict[int, list[int]]) -> list[int]:
    """A number for each module: equal for the same class and the same parameters all through.

    Where parameters are unknown, the classes of the descendants stand in for them.
    """
    numbers: dict[Hashable, int] = {}
    build = [0] * len(tree)
    for index in reversed(range(len(tree))):
        module = tree.modules[index]
        shapes = tuple(map(tuple, module.parameter_shapes or []))
        parts = tuple(build[each] for each in children[index] if tree.modules[each].parameters != 0)
        build[index] = numbers.setdefault((module.type, shapes, parts), len(numbers))
    return build
