"""Times convoy.torch's convolutions and gradients beside PyTorch's own. A ratio is PyTorch's time over Convoy's.

Usage: PYTHONPATH=build/python python3 -m bench.convolutions [--device cuda:0]
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

import convoy.torch
from bench import timing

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


def prepare(convolve: Callable[..., Tensor], layer: Layer, operands: list[Tensor], direction: str) -> timing.Compute:
    geometry = None, layer.stride, layer.weights[-1] // 2, 1, layer.x[1] // layer.weights[1]
    if direction == "forward":
        return lambda: convolve(*operands, *geometry)
    leaves = [operand.detach() for operand in operands]
    wanted = leaves[direction == "weights"].requires_grad_()
    y = convolve(*leaves, *geometry)
    dy = y.detach()
    return lambda: torch.autograd.grad(y, wanted, dy, retain_graph=True)[0]


def compare(timer: timing.Timer, layer: Layer, operands: list[Tensor], direction: str) -> tuple[float, float]:
    name = f"conv{len(layer.x) - 2}d"
    ours = functools.partial(getattr(convoy.torch, name), options=convoy.torch.Options(search="quick"))
    theirs = getattr(torch.nn.functional, name)
    return timer.compare(prepare(ours, layer, operands, direction), prepare(theirs, layer, operands, direction))


def main() -> None:
    timer = timing.Timer(__doc__)
    print(" " * 30, *(f"{direction:>19}" for direction in DIRECTIONS))
    table = {}
    for name, layer in LAYERS.items():
        operands = [timer.random(layer.x), timer.random(layer.weights) / 16]
        layouts = {name: operands}
        if form := {4: torch.channels_last, 5: torch.channels_last_3d}.get(len(layer.x)):
            layouts[f"{name}, channels last"] = [each.to(memory_format=form) for each in operands]
        for label in filter(timer.wants, layouts):
            results = [compare(timer, layer, layouts[label], direction) for direction in DIRECTIONS]
            print(f"{label:30}", *(timing.cell(*result) for result in results), flush=True)
            table[label] = [ratio for _, ratio in results]
    timing.report(table)


if __name__ == "__main__":
    main()
