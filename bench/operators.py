"""Times single operators as ONNX models, beside PyTorch's own. A ratio is PyTorch's time over Convoy's.

Usage: PYTHONPATH=build/python python3 -m bench.operators [--device cuda:0]
"""

import io
import warnings
from collections.abc import Callable
from dataclasses import dataclass

import torch
import torchvision
from torch import Tensor, nn
from torch.nn import functional

import convoy
from bench import timing


@dataclass(frozen=True)
class Operator:
    function: Callable[..., Tensor]
    shapes: list[tuple[int, ...]]
    waits: bool = False  # for the size of its result, so that no graph can hold it


def resize(shape: tuple[int, ...], size: tuple[int, int], mode: str) -> Operator:
    return Operator(lambda x: functional.interpolate(x, size, mode=mode), [shape])


def attention(queries: tuple[int, ...], keys: tuple[int, ...]) -> Operator:
    return Operator(functional.scaled_dot_product_attention, [queries, keys, keys])


def suppress(places: Tensor, scores: Tensor) -> Tensor:
    """The scores of the boxes that stay, which unlike their numbers do not depend on how ties are broken."""
    places, scores = (places.float() * 128).round(), scores.float()
    kept = torchvision.ops.nms(torch.cat([places[:, :2], places[:, :2] + places[:, 2:].abs() + 64], 1), scores, 0.4567)
    return scores[kept]


def untie(scores: Tensor) -> Tensor:
    return scores.float() + torch.arange(scores.shape[0], device=scores.device) / 2**24


OPERATORS = {
    "resize, nearest": resize((1, 128, 80, 80), (160, 160), "nearest"),
    "resize, linear": resize((8, 64, 64, 64), (128, 128), "bilinear"),
    "resize, a mask": resize((1, 21, 65, 65), (513, 513), "bilinear"),
    "resize, a frame": resize((1, 3, 1080, 1920), (360, 640), "bilinear"),
    "resize, cubic": resize((1, 3, 256, 256), (1024, 1024), "bicubic"),
    "grid sample": Operator(
        lambda x, grid: functional.grid_sample(x, grid, align_corners=False), [(8, 32, 80, 80), (8, 300, 12, 2)]
    ),
    "nms, 300": Operator(lambda p, s: suppress(p, untie(s)), [(300, 4), (300,)], waits=True),
    "nms, 8400": Operator(lambda p, s: suppress(p, untie(s)), [(8400, 4), (8400,)], waits=True),
    "top 300 of 8400": Operator(lambda x: x.topk(300).values, [(1, 8400)]),
    "top 300 of 672000": Operator(lambda x: x.topk(300).values, [(1, 672000)]),
    "top 5 of 1000": Operator(lambda x: x.topk(5).values, [(256, 1000)]),
    "argmax of channels": Operator(lambda x: x.argmax(1), [(1, 21, 513, 513)]),
    "softmax": Operator(lambda x: x.softmax(-1), [(8, 12, 197, 197)]),
    "layer norm": Operator(lambda x: functional.layer_norm(x, (768,)), [(8, 197, 768)]),
    "instance norm": Operator(functional.instance_norm, [(1, 64, 256, 256)]),
    "group norm": Operator(lambda x: functional.group_norm(x, 32), [(2, 320, 64, 64)]),
    "max pool": Operator(lambda x: functional.max_pool2d(x, 3, 2, 1), [(8, 64, 112, 112)]),
    "average pool": Operator(lambda x: functional.avg_pool2d(x, 3, 1, 1), [(8, 192, 35, 35)]),
    "pixel shuffle": Operator(lambda x: functional.pixel_shuffle(x, 4), [(1, 48, 270, 480)]),
    "transpose": Operator(lambda x: x.permute(0, 3, 1, 2).contiguous(), [(8, 56, 56, 96)]),
    "cumulative sum": Operator(lambda x: x.cumsum(1), [(64, 4096)]),
    "matrix product": Operator(torch.matmul, [(1576, 768), (768, 3072)]),
    "attention, 197": attention((1, 12, 197, 64), (1, 12, 197, 64)),
    "attention, 197, batch 16": attention((16, 12, 197, 64), (16, 12, 197, 64)),
    "attention, 950": attention((1, 8, 950, 32), (1, 8, 950, 32)),
    "attention, 100 to 950": attention((1, 8, 100, 32), (1, 8, 950, 32)),
}


class Wrapped(nn.Module):
    def __init__(self, function: Callable[..., Tensor]) -> None:
        super().__init__()
        self.function = function

    def forward(self, *inputs: Tensor) -> Tensor:
        return self.function(*inputs)


def compare(timer: timing.Timer, operator: Operator) -> tuple[float, float]:
    inputs = {f"x{i}": timer.random(shape) for i, shape in enumerate(operator.shapes)}
    model = io.BytesIO()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the tracing exporter is deprecated, but many times quicker than its successor
        wrapped = Wrapped(operator.function)
        torch.onnx.export(wrapped, (*inputs.values(),), model, input_names=[*inputs], opset_version=17, dynamo=False)
    session = convoy.InferenceSession(model.getvalue(), device=timer.device)
    return timer.compare(
        lambda: torch.as_tensor(session.run(None, inputs)[0]), lambda: wrapped(*inputs.values()), not operator.waits
    )


def main() -> None:
    timer = timing.Timer(__doc__)
    table = {}
    for name in filter(timer.wants, OPERATORS):
        microseconds, ratio = compare(timer, OPERATORS[name])
        print(f"{name:30}", timing.cell(microseconds, ratio), flush=True)
        table[name] = [ratio]
    timing.report(table)


if __name__ == "__main__":
    main()
