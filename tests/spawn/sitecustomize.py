"""Makes `spawn` the only start method, as it is on Windows.

Python imports this file as it starts, if its folder is on PYTHONPATH. The variable is inherited,
so the commands, ranks and workers that the tests start are changed too.
"""

import multiprocessing
import os
from typing import NoReturn


def _refuse_to_fork() -> NoReturn:
    raise RuntimeError("A process was forked, although the start method is spawn.")


multiprocessing.set_start_method("spawn")
multiprocessing.get_all_start_methods = lambda: ["spawn"]
os.fork = _refuse_to_fork
