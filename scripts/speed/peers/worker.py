"""Imports one library, then answers each request on stdin with a line of JSON."""

import contextlib
import gc
import importlib
import importlib.metadata
import json
import os
import sys
import time

from scripts.speed.peers import tasks
from scripts.speed.peers.meter import Measured, Meter
from scripts.speed.peers.rows import LIBRARIES, ROWS


def serve(library: str) -> None:
    # The libraries' own printing goes to the log.
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    started = time.perf_counter()
    runner = importlib.import_module(f"scripts.speed.peers.run_{library}")
    about = {
        "import_seconds": time.perf_counter() - started,
        "versions": {name: importlib.metadata.version(name) for name in LIBRARIES[library].packages},
    }
    for line in sys.stdin:
        request = json.loads(line)
        row = ROWS[request["row"]]
        if not row.task.startswith("xla/"):
            # Loading an emulator is not the library's time.
            tasks.make(row.task).close()
        meter = Meter(request["window_seconds"], request["windows"])
        with contextlib.suppress(Measured):
            getattr(runner, row.job)(row, meter, request["seed"])
            raise RuntimeError(f"{library} stopped before it had been measured.")
        gc.collect()
        print(json.dumps({**meter.result(), **about}), file=answers)


if __name__ == "__main__":
    serve(*sys.argv[1:])
