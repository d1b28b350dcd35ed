"""What every peer has in common."""

from collections.abc import Callable
from dataclasses import dataclass

from bench.agreement import Array

TORCH_PEERS = ("eager", "graph", "cudnn", "compile", "max-autotune")
CPU_PEERS = ("onnxruntime", "openvino")


@dataclass(frozen=True)
class Peer:
    """One way to run a case, built and tuned."""

    sample: Callable[[], float]  # runs it, and gives the microseconds for each run
    outputs: Callable[[], list[Array]]


# A peer's maker first does the work that other processes may run beside. It calls this before it tunes or times
# anything, which returns once this process has the machine to itself.
AwaitTurn = Callable[[], None]
