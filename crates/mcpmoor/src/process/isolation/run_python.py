"""Written by mcpmoor. `python -m` and `python -c`, without the working directory on `sys.path`.

`python -P` does the same, but only since 3.11. PYTHONSAFEPATH would also reach every Python that
the server starts.
"""

import os
import runpy
import sys
import types


def main() -> None:
    if sys.path and os.path.realpath(sys.path[0]) == os.path.dirname(os.path.realpath(__file__)):
        del sys.path[0]
    # The option may end a cluster, and its value may be joined to it: `-um name`, `-mname`.
    cluster = sys.argv[1]
    at = min(cluster.index(letter) for letter in "cm" if letter in cluster)
    option, arguments = cluster[at], sys.argv[2:]
    value = cluster[at + 1 :] or arguments.pop(0)
    sys.argv[:] = ["-" + option, *arguments]
    if option == "m":
        runpy.run_module(value, run_name="__main__", alter_sys=True)
    else:
        module = sys.modules["__main__"] = types.ModuleType("__main__")
        exec(compile(value, "<string>", "exec"), vars(module))  # noqa: S102


main()
