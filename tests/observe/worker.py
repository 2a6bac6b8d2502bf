"""Keeps torch loaded, and forks the agent for each line of its input. Arguments are preloaded."""

import atexit
import contextlib
import glob
import importlib
import json
import os
import signal
import sys
import time

os.environ["OMP_NUM_THREADS"] = os.environ["MKL_NUM_THREADS"] = "1"
del sys.path[0]
for name in ("torch", "torch._dynamo", *sys.argv[1:]):
    importlib.import_module(name)


def has_stopped(folder):
    for path in glob.glob(f"{folder}/*.json"):
        with open(path) as file:
            if json.load(file)["ending"] not in (None, "end"):
                return True
    return False


for line in sys.stdin:
    program, folder, argv, cwd = json.loads(line)
    if (child := os.fork()) == 0:
        os.setsid()
        os.chdir(cwd)
        for stream in (1, 2):
            os.dup2(os.open(f"{folder}/output", os.O_WRONLY | os.O_CREAT | os.O_APPEND), stream)
        sys.argv = ["-c", *argv]
        atexit._clear()
        with contextlib.suppress(SystemExit):
            exec(program, {})
        atexit._run_exitfuncs()
        sys.stdout.flush()
        os._exit(0)
    while not os.waitpid(child, os.WNOHANG)[0]:
        if has_stopped(folder):
            os.killpg(child, signal.SIGKILL)
        time.sleep(0.01)
    print(flush=True)
