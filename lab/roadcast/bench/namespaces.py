"""Network namespaces without names or a route out. They end with their processes, so nothing is left over."""

import json
import pickle
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

A = TypeVar("A")
R = TypeVar("R")
_ISOLATED = ("unshare", "--user", "--map-root-user", "--net")
"""Being root in a user namespace, a command needs no privilege."""
_TOOLS = {"unshare": "util-linux", "nsenter": "util-linux", "ip": "iproute2"}


def unavailable_reason(script: str = "ip link set lo up", **more_tools: str) -> str | None:
    """Why `script` cannot run in a new namespace, if it cannot. `more_tools` gives each one's package."""
    for tool, package in (_TOOLS | more_tools).items():
        if not shutil.which(tool):
            return f"{tool} is not on the PATH: install {package}"
    try:
        shell(_ISOLATED, script)
    except OSError as error:
        return str(error)
    return None


def python_command(code: str) -> list[str]:
    """The working folder is taken off the path, or a module in it could stand in for one of ours."""
    return [sys.executable, "-c", f"import sys; sys.path[:] = filter(None, sys.path); {code}"]


def run_isolated(function: Callable[[A], R], argument: A) -> R:
    """Calls a module's function in a new process and a new, empty namespace."""
    command = [*_ISOLATED, *python_command(f"import {__name__} as namespaces; namespaces.serve_call()")]
    done = subprocess.run(command, input=pickle.dumps((function, argument)), capture_output=True)
    if done.returncode:
        lines = done.stderr.decode(errors="replace").strip().splitlines()
        raise RuntimeError("the run in a network namespace failed:\n" + "\n".join(lines[-30:]))
    result: R = pickle.loads(done.stdout)
    return result


def serve_call() -> None:
    if any(json.loads(shell((), "ip --json address show up"))):
        raise RuntimeError("this network namespace is in use: the test needs a new one")
    function, argument = pickle.load(sys.stdin.buffer)
    pickle.dump(function(argument), sys.stdout.buffer)


@contextmanager
def new_namespace() -> Iterator[tuple[int, Sequence[str]]]:
    """The process that holds one more namespace open, and the prefix that runs a command in it."""
    keeper = ["unshare", "--net", "sh", "-c", "echo && exec cat"]
    with subprocess.Popen(keeper, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        if not (process.stdout and process.stdout.readline()):
            raise OSError("cannot make another network namespace")
        yield process.pid, ("nsenter", f"--net=/proc/{process.pid}/ns/net")


def shell(prefix: Sequence[str], script: str, given: str = "") -> str:
    done = subprocess.run([*prefix, "sh", "-c", script], input=given, capture_output=True, text=True)
    if done.returncode:
        raise OSError(f"`{script}` failed in a network namespace: {done.stderr.strip()}")
    return done.stdout
