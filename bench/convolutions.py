"""Times convoy.torch's convolutions and gradients on the CPU beside PyTorch's own, in fp32.

Usage: PYTHONPATH=build/python python3 -m bench.convolutions. A ratio is PyTorch's time over Convoy's.
"""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from types import ModuleType

import torch
from torch import Tensor

import convoy.torch
from bench import agreement

DIRECTIONS = ("forward", "data", "weights")


@dataclass(frozen=True)
class Layer:
    x: tuple[int, ...]
    weights: tuple[int, ...]
    stride: int = 1


LAYERS = {
    "3x3": Layer((8, 64, 56, 56), (64, 64, 3, 3)),
    "3x3, deep": Layer((8, 256, 14, 14), (256, 256, 3, 3)),
    "3x3, stride 2": Layer((8, 128, 56, 56), (128, 128, 3, 3), 2),
    "3x3, odd sizes": Layer((4, 37, 61, 45), (53, 37, 3, 3)),
    "1x1": Layer((8, 256, 56, 56), (64, 256, 1, 1)),
    "stem": Layer((8, 3, 224, 224), (64, 3, 7, 7), 2),
    "depthwise": Layer((8, 144, 56, 56), (144, 1, 3, 3)),
    "groups of 4": Layer((8, 128, 28, 28), (128, 4, 3, 3)),
    "1-D": Layer((8, 128, 2000), (128, 128, 5)),
    "3-D": Layer((1, 32, 16, 32, 32), (32, 32, 3, 3, 3)),
}


def measure(compute: Callable[[], Tensor]) -> tuple[float, Tensor]:
    """The median of the seconds that it takes, and the result."""
    result, times, end = compute(), list[float](), time.perf_counter() + 0.3
    while len(times) < 5 or time.perf_counter() < end:
        start = time.perf_counter()
        compute()
        times.append(time.perf_counter() - start)
    time.sleep(0.05)  # until this side's threads have stopped spinning
    return statistics.median(times), result


def prepare(functions: ModuleType, layer: Layer, operands: list[Tensor], direction: str) -> Callable[[], Tensor]:
    convolve = getattr(functions, f"conv{len(layer.x) - 2}d")
    geometry = None, layer.stride, layer.weights[-1] // 2, 1, layer.x[1] // layer.weights[1]
    if direction == "forward":
        return lambda: convolve(*operands, *geometry)
    leaves = [operand.detach() for operand in operands]
    wanted = leaves[direction == "weights"].requires_grad_()
    y = convolve(*leaves, *geometry)
    dy = y.detach()
    return lambda: torch.autograd.grad(y, wanted, dy, retain_graph=True)[0]


def compare(layer: Layer, operands: list[Tensor], direction: str) -> tuple[float, float]:
    (theirs, expected), (ours, actual) = (
        measure(prepare(functions, layer, operands, direction)) for functions in (torch.nn.functional, convoy.torch)
    )
    if agreement.relative_error(actual.numpy(), expected.numpy()) > agreement.TOLERANCES["fp32"]:
        raise SystemExit(f"{layer}, {direction}: the results disagree")
    return ours, theirs / ours


def main() -> None:
    torch.manual_seed(0)
    print(" " * 30, *(f"{direction:>17}" for direction in DIRECTIONS))
    ratios = []
    for name, layer in LAYERS.items():
        operands = [torch.randn(layer.x), torch.randn(layer.weights)]
        layouts = {name: operands}
        if len(layer.x) == 4:
            layouts[f"{name}, channels last"] = [each.to(memory_format=torch.channels_last) for each in operands]
        for label, laid_out in layouts.items():
            results = [compare(layer, laid_out, direction) for direction in DIRECTIONS]
            print(f"{label:30}", *(f"{1e3 * seconds:7.2f} ms {ratio:5.2f}x" for seconds, ratio in results), flush=True)
            ratios.append([ratio for _, ratio in results])
    for label, summary in (("geometric mean", statistics.geometric_mean), ("worst", min)):
        print(f"{label:30}", *(f"{summary(column):16.2f}x" for column in zip(*ratios, strict=True)))


if __name__ == "__main__":
    main()
