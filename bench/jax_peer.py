"""JAX as a peer on a GPU. It runs PyTorch's trace of a network, with BatchNorm folded and the channels last."""

import operator
import os
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import fx, nn
from torch.fx.experimental.optimization import fuse

from bench import agreement, networks
from bench.cases import Case
from bench.peer import AwaitTurn, Peer
from bench.torch_peers import BURST

os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # the other peers share the card
# XLA replays its own kernels as CUDA graphs, but by default leaves cuDNN's convolutions out of them.
os.environ.setdefault("XLA_FLAGS", "--xla_gpu_enable_command_buffer=+CONVOLUTION --xla_gpu_graph_min_graph_size=1")

import jax
from jax import numpy as jnp

DTYPES = {"fp32": "float32", "tf32": "float32", "fp16": "float16", "bf16": "bfloat16"}
FUNCTIONS: dict[Any, Callable[..., Any]] = {
    operator.add: operator.add,
    torch.flatten: lambda x, _: x.reshape(len(x), -1),
    nn.functional.adaptive_avg_pool2d: lambda x, _: x.mean((1, 2)),
}


def apply_module(module: Any, x: Any, weights: list[Any]) -> Any:
    match module:
        case nn.Conv2d(stride=stride, padding=padding, dilation=dilation, groups=groups):
            pads, axes = [(pad, pad) for pad in padding], ("NHWC", "OHWI", "NHWC")
            return jax.lax.conv_general_dilated(x, weights[0], stride, pads, None, dilation, axes, groups) + weights[1]
        case nn.Linear():
            return x @ weights[0].T + weights[1]
        case nn.ReLU():
            return jnp.maximum(x, 0)
        case nn.ReLU6():
            return jnp.clip(x, 0, 6)
        case nn.MaxPool2d(kernel_size=size, stride=stride, padding=pad, ceil_mode=False):
            pads = [(0, 0), (pad, pad), (pad, pad), (0, 0)]
            return jax.lax.reduce_window(x, -np.inf, jax.lax.max, (1, size, size, 1), (1, stride, stride, 1), pads)
        case nn.AdaptiveAvgPool2d():
            return x.mean((1, 2))
        case nn.Dropout() | nn.Identity():
            return x
    raise ValueError(f"the JAX peer has the layers of the ResNets and MobileNetV2, and not {module}")


def interpret(model: fx.GraphModule, weights: dict[str, list[Any]], x: Any) -> Any:
    values: dict[fx.Node, Any] = {}
    *nodes, output = model.graph.nodes
    for node in nodes:
        arguments = fx.map_arg(node.args, values.__getitem__)
        if node.op == "placeholder":
            values[node] = x
        elif node.op == "call_module":
            values[node] = apply_module(model.get_submodule(node.target), arguments[0], weights[node.target])
        else:
            values[node] = FUNCTIONS[node.target](*arguments)
    return values[output.args[0]]


def make(case: Case, precision: str, await_turn: AwaitTurn) -> Peer:
    def upload(array: agreement.Array) -> Any:
        return jnp.asarray((np.moveaxis(array, 1, -1) if array.ndim == 4 else array).astype(DTYPES[precision]))

    jax.config.update("jax_default_matmul_precision", "highest" if precision == "fp32" else "default")
    model = fuse(networks.build(case.network))
    weights = {
        name: [upload(weight.detach().numpy()) for weight in module.parameters(recurse=False)]
        for name, module in model.named_modules()
    }
    x = upload(agreement.load_arrays(case.folder, "input")[0])
    await_turn()  # XLA times kernels while it compiles
    run = jax.jit(lambda x: interpret(model, weights, x))  # the weights are constants, as for the other peers

    def sample() -> float:
        start = time.perf_counter()
        jax.block_until_ready([run(x) for _ in range(BURST)])
        return (time.perf_counter() - start) * 1e6 / BURST

    return Peer(sample, lambda: [np.asarray(run(x), np.float32)])
