"""How long a new process waits for its first fused result, with an empty cache of kernels and with a full one."""

import json
import os
import subprocess
import sys
import tempfile
import time

from timing import print_heading, print_row

PROGRAM = """
import json, time
import minirnn as mr

ends = {"import": time.time()}
for name in ("LSTM", "GRU"):
    with mr.fused():
        getattr(mr.layers, name)(2, 3)([[[1.0, 2.0], [3.0, 4.0]]]).sum().backward()
    ends[name] = time.time()
print(json.dumps(ends))
"""


def new_process(cache):
    """The seconds of the first LSTM, of a GRU after it, and from the process's start to the LSTM's gradient."""
    environment, start = os.environ | {"MINIRNN_CACHE_DIR": cache}, time.time()
    ends = json.loads(subprocess.check_output([sys.executable, "-c", PROGRAM], env=environment))
    return ends["LSTM"] - ends["import"], ends["GRU"] - ends["LSTM"], ends["LSTM"] - start


if __name__ == "__main__":
    print_heading("Seconds", "the first LSTM", "a GRU after that", "from Python's start to the LSTM's gradient")
    with tempfile.TemporaryDirectory() as folder:
        for label in ("With an empty cache", "A second process"):
            print_row(label, *[f"{seconds:.2f}" for seconds in new_process(folder)])
