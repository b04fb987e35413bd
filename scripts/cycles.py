"""Fails if the files and subfolders of one folder import each other in a cycle.

usage: python3 scripts/cycles.py CRATE/src...

A folder's own `mod.rs` may use its children and be used by them. Tests are left out.
"""

import re
import sys
from collections import defaultdict
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

# A path from the crate's root, such as ("client", "call", "send").
Name = tuple[str, ...]

TEST_MODULES = {"tests", "testing", "sim", "checks"}
USE = re.compile(r"\buse ([^;]+);")
NOT_A_REFERENCE = re.compile(r"\buse [^;]+;|pub\([^)]*\)")
INLINE_PATH = re.compile(r"\b(?:crate|super)(?:::\w+)+")


def read_modules(source: Path) -> dict[Name, str]:
    """Each module's code, without its comments and tests."""
    modules = {}
    for file in source.rglob("*.rs"):
        parts = file.relative_to(source).with_suffix("").parts
        if TEST_MODULES.isdisjoint(parts):
            code = file.read_text(encoding="utf-8").split("#[cfg(test)]\nmod tests {")[0]
            name = tuple(part for part in parts if part not in ("mod", "lib", "main"))
            modules[name] = re.sub(r"//.*", "", code)
    return modules


def paths_in(tree: str) -> list[str]:
    """The paths of a use tree: `a::{b, c as d}` has `a::b` and `a::c`."""
    tree = re.sub(r"\s+as\s+\w+|\s", "", tree)
    while group := re.search(r"([\w:]*)\{([^{}]*)\}", tree):
        members = ",".join(group[1] + member for member in group[2].split(",") if member)
        tree = tree[: group.start()] + members + tree[group.end() :]
    return tree.split(",")


class Crate:
    def __init__(self, source: Path) -> None:
        self.modules = read_modules(source)
        self.imports = {
            module: [
                self.absolute(module, path) for tree in USE.findall(code) for path in paths_in(tree)
            ]
            for module, code in self.modules.items()
        }

    def absolute(self, module: Name, path: str) -> Name:
        """What `path` names when it is written in `module`. Empty if it is of another crate."""
        parts = tuple(path.split("::"))
        if parts[0] == "crate":
            return parts[1:]
        if parts[0] not in ("self", "super") and (*module, parts[0]) not in self.modules:
            return ()
        while parts and parts[0] in ("self", "super"):
            module, parts = module[:-1] if parts[0] == "super" else module, parts[1:]
        return module + parts

    def definer(self, item: Name) -> Name:
        """The module that defines an item, behind any re-exports."""
        module = next(item[:n] for n in range(len(item), -1, -1) if item[:n] in self.modules)
        for imported in self.imports[module]:
            if (
                imported
                and imported != item
                and imported[-1:] == item[len(module) : len(module) + 1]
            ):
                return self.definer(imported)
        return module

    def siblings_used(self) -> dict[Name, dict[str, set[str]]]:
        """For each folder, which of its children use which others."""
        folders: dict[Name, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
        for user, code in self.modules.items():
            inline = [
                self.absolute(user, path)
                for path in INLINE_PATH.findall(NOT_A_REFERENCE.sub("", code))
            ]
            for used in map(self.definer, self.imports[user] + inline):
                depth = next(
                    (n for n, (a, b) in enumerate(zip(user, used, strict=False)) if a != b), None
                )
                if depth is not None:
                    folders[user[:depth]][user[depth]].add(used[depth])
        return folders


def main() -> int:
    cycles = 0
    for source in map(Path, sys.argv[1:]):
        for folder, graph in sorted(Crate(source).siblings_used().items()):
            try:
                TopologicalSorter(graph).prepare()
            except CycleError as error:
                print(f"{source.joinpath(*folder)}: {' uses '.join(reversed(error.args[1]))}")
                cycles += 1
    return 1 if cycles else 0


if __name__ == "__main__":
    sys.exit(main())
