"""Running steps on a Ray cluster. Only the calls travel: the nodes read and write files that they share."""

import logging
import os
import socket
import sys
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from da_core import InputError

from da_bench.run.identity import code_version
from da_bench.run.steps import Execute
from da_bench.run.worker import Call, WorkerError, dismiss_workers, in_worker
from da_bench.suites import Needs

# How often a step is started again after its node or its Ray worker was lost.
RETRIES = 3
# How long steps wait for a node that is large enough. An autoscaler starts one only once a step waits for it.
SCALING_MINUTES = 20.0


@contextmanager
def on_cluster(address: str) -> Iterator[Execute]:
    # Ray reads these on import. Under `uv run` it would upload the current folder, data and all.
    os.environ.update(RAY_USAGE_STATS_ENABLED="0", RAY_ENABLE_UV_RUN_RUNTIME_ENV="0")
    if (own_address := _own_address(address)) == "127.0.0.1":  # or Ray would look for an outward address instead
        os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
    try:
        import ray
    except ImportError as error:
        raise InputError("--ray-address needs Ray. Install da-bench with its extra `ray`.") from error

    try:
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False, _node_ip_address=own_address)
    except (ray.exceptions.RayError, RuntimeError) as error:  # such as a missing token, or another version of Ray
        raise InputError(f"Ray could not join the cluster at {address}: {error}") from error
    remote, shortage = ray.remote(max_retries=RETRIES)(_on_node), Shortage()

    def execute(call: Call, stop: threading.Event) -> dict[str, Any]:
        needs = call.needs.model_copy(update={"cpus": call.needs.cpus or 1})
        call, wanted = replace(call, needs=needs), resources(needs)
        reserved = remote.options(num_cpus=wanted["CPU"], num_gpus=wanted["GPU"], memory=wanted["memory"])
        pending = reserved.remote(call, Path.cwd(), code_version(call.package))
        while not ray.wait([pending], timeout=2)[0]:
            nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
            if fault := "Interrupted." if stop.is_set() else shortage.lasting(wanted, nodes):
                ray.cancel(pending, force=True)
                raise WorkerError(fault)
        try:
            answer = ray.get(pending)
        except ray.exceptions.RayError as error:
            raise WorkerError(f"{error}\nRay could not finish the step ({type(error).__name__}).") from error
        if isinstance(answer, str):
            raise WorkerError(answer)
        return answer

    try:
        yield execute
    finally:
        ray.shutdown()


def _own_address(cluster: str) -> str:
    """This machine's address on the way to the cluster. Also a quick refusal, where Ray would keep on trying."""
    try:
        place = urlsplit(f"//{cluster}")
        if not (place.hostname and place.port):
            raise ValueError("it is not HOST:PORT")
        with socket.create_connection((place.hostname, place.port), timeout=10) as connection:
            return connection.getsockname()[0]
    except (OSError, ValueError) as error:
        raise InputError(f"No Ray cluster answers at {cluster} ({error}). Give the head's HOST:PORT.") from error


def resources(needs: Needs) -> dict[str, float]:
    """Under Ray's names. Ray only keeps their sum within what a node has: the worker itself enforces the limits."""
    return {"CPU": needs.cpus or 1, "GPU": needs.gpus, "memory": round((needs.memory_gb or 0) * 2**30)}


@dataclass
class Shortage:
    """Since when each size of step has had no node. Ray itself would wait for ever, and say nothing."""

    _since: dict[str, float] = field(default_factory=dict)

    def lasting(self, wanted: Mapping[str, float], nodes: Sequence[Mapping[str, float]]) -> str | None:
        """The reason to give up, if there is one."""
        memory = f" with {wanted['memory'] / 2**30:g} GB" if wanted["memory"] else ""
        lack = f"No node has {wanted['CPU']} CPUs and {wanted['GPU']:g} GPUs{memory}."
        if any(all(node.get(name, 0) >= amount for name, amount in wanted.items()) for node in nodes):
            self._since.pop(lack, None)
            return None
        if (since := self._since.setdefault(lack, now := time.monotonic())) == now:
            print(f"{lack} Waiting up to {SCALING_MINUTES:g} minutes for the cluster to grow.", file=sys.stderr)
        return f"{lack} Add one, or lower `needs`." if now - since >= 60 * SCALING_MINUTES else None


def _on_node(call: Call, folder: Path, code: str) -> dict[str, Any] | str:
    """The answer, or else the log of the failure."""
    if not call.folder.is_dir():
        return f"The node {socket.gethostname()} does not see {call.folder}. Put --results on a shared disk."
    if code_version(call.package) != code:
        return f"The node {socket.gethostname()} has other code than this machine. Install the same version on all."
    if folder.is_dir():
        os.chdir(folder)
    try:
        return in_worker(call)
    except WorkerError as error:
        return str(error)
    finally:
        dismiss_workers()  # Ray reserves nothing for them between steps
