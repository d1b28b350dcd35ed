"""Times single calls on PyTorch's tensors, Convoy's beside PyTorch's own."""

import argparse
import math
import statistics
import time
from collections.abc import Callable

import torch
from torch import Tensor

from bench import agreement
from bench.torch_peers import BURST, DTYPES

Compute = Callable[[], Tensor]


class Timer:
    """Reads the command line, and from then on keeps PyTorch on that device and on a stream that can be captured."""

    def __init__(self, description: str | None) -> None:
        parser = argparse.ArgumentParser(description=description)
        parser.add_argument("names", nargs="*", help="only the cases whose names contain one of these")
        parser.add_argument("--device", default="cpu", help="cpu (the default) or cuda:N")
        parser.add_argument("--precision", choices=("fp32", "fp16", "bf16"), help="by default fp16 on a GPU, else fp32")
        options = parser.parse_args()
        self.names, self.device, self.on_cpu = options.names, options.device, options.device == "cpu"
        self.precision = options.precision or ("fp32" if self.on_cpu else "fp16")
        self.dtype = DTYPES[self.precision]
        torch.manual_seed(0)
        if not self.on_cpu:
            torch.backends.cudnn.benchmark = True
            torch.backends.cudnn.allow_tf32 = False
            torch.cuda.set_device(self.device)
            torch.cuda.set_stream(torch.cuda.Stream())

    def wants(self, name: str) -> bool:
        return not self.names or any(part in name for part in self.names)

    def random(self, shape: tuple[int, ...]) -> Tensor:
        return torch.randn(shape, device=self.device, dtype=self.dtype)

    def measure(self, compute: Compute, captured: bool) -> tuple[float, Tensor]:
        """The median of the microseconds that it takes, and the result."""
        result, runs = compute(), 1
        sample: Callable[[], object] = compute
        if captured:
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph, stream=torch.cuda.current_stream()):
                for _ in range(BURST):
                    compute()
            sample, runs = graph.replay, BURST
        times, end = list[float](), time.perf_counter() + (0.3 if self.on_cpu else 0.02)
        while len(times) < 5 or time.perf_counter() < end:
            start = time.perf_counter()
            sample()
            if not self.on_cpu:
                torch.cuda.synchronize()
            times.append(time.perf_counter() - start)
        time.sleep(0.05 * self.on_cpu)  # until this side's threads have stopped spinning
        return statistics.median(times) * 1e6 / runs, result

    def compare(self, ours: Compute, theirs: Compute, can_be_captured: bool = True) -> tuple[float, float]:
        """Convoy's microseconds and PyTorch's time over Convoy's, which is NaN if the results disagree."""
        captured = can_be_captured and not self.on_cpu
        (their_time, expected), (our_time, actual) = (self.measure(side, captured) for side in (theirs, ours))
        error = agreement.relative_error(actual.double().cpu().numpy(), expected.double().cpu().numpy())
        return our_time, their_time / our_time if error <= agreement.TOLERANCES[self.precision] else float("nan")


def report(table: dict[str, list[float]]) -> None:
    """Ends a table of ratios."""
    if wrong := [label for label, ratios in table.items() if any(math.isnan(ratio) for ratio in ratios)]:
        raise SystemExit(f"the results disagree: {'; '.join(wrong)}")
    for label, summary in (("geometric mean", statistics.geometric_mean), ("worst", min)):
        print(f"{label:30}", *(f"{summary(column):18.2f}x" for column in zip(*table.values(), strict=True)))


def cell(microseconds: float, ratio: float) -> str:
    return f"{microseconds:9.1f} us {ratio:5.2f}x"
