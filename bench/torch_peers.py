"""The peers on a GPU: PyTorch with BatchNorm folded, channels last and cuDNN's search on.

Their input is already in their precision and layout, whereas Convoy's time includes converting it from NCHW fp32.
"""

import copy
import dataclasses
import operator
import time
from collections.abc import Callable
from typing import Any

import torch
import torch._inductor.config
from torch import Tensor, fx, nn
from torch._inductor.compile_fx import compile_fx
from torch.fx.experimental.optimization import fuse

from bench import agreement, networks
from bench.cases import Case
from bench.peer import AwaitTurn, Peer

BURST = 20  # back-to-back runs between two events, as in `convoy bench`
DTYPES = {"fp32": torch.float32, "tf32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}

Network = Callable[[Tensor], Tensor]


def fuse_cudnn(model: fx.GraphModule) -> fx.GraphModule:
    """Rewrites convolution, optional sum and ReLU as cuDNN's fused calls, the best that cuDNN alone offers here."""

    def module_of(node: Any) -> Any:
        is_call = isinstance(node, fx.Node) and node.op == "call_module"
        return model.get_submodule(node.target) if is_call else None

    def is_fusable(node: Any) -> bool:
        module = module_of(node)
        return isinstance(module, nn.Conv2d) and module.groups == 1 and len(node.users) == 1

    graph = model.graph
    for relu in [n for n in graph.nodes if type(module_of(n)) is nn.ReLU or n.target is nn.functional.relu]:
        source = relu.args[0]
        is_sum = source.target is operator.add and len(source.users) == 1
        conv, addend = source.args if is_sum else (source, None)
        if not is_fusable(conv) or module_of(conv).bias is None:
            continue
        module = module_of(conv)
        with graph.inserting_before(relu):
            weight, bias = graph.get_attr(f"{conv.target}.weight"), graph.get_attr(f"{conv.target}.bias")
            rest = (bias, module.stride, module.padding, module.dilation, 1)
            if is_sum:
                fused = graph.call_function(
                    torch.cudnn_convolution_add_relu, (conv.args[0], weight, addend, 1.0, *rest)
                )
            else:
                fused = graph.call_function(torch.cudnn_convolution_relu, (conv.args[0], weight, *rest))
        relu.replace_all_uses_with(fused)
        for replaced in dict.fromkeys([relu, source, conv]):
            graph.erase_node(replaced)
    model.recompile()
    return model


def compile_network(model: nn.Module, max_autotune: bool, await_turn: AwaitTurn) -> Network:
    """As torch.compile, but waits between building the kernels and their first run, which picks some by timing."""

    def backend(graph: fx.GraphModule, examples: list[Tensor]) -> Any:
        built = compile_fx(graph, examples)
        await_turn()
        return built

    if not max_autotune:
        return torch.compile(model, backend=backend, dynamic=False)
    await_turn()  # this mode times kernels while it builds
    return torch.compile(model, mode="max-autotune-no-cudagraphs", dynamic=False)


def timed(run: Callable[[], object], output: Callable[[], Tensor]) -> Peer:
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)

    def sample() -> float:
        start.record()
        for _ in range(BURST):
            run()
        end.record()
        end.synchronize()
        return start.elapsed_time(end) * 1000 / BURST

    return Peer(sample, lambda: [output().float().cpu().numpy()])


class Replay:
    """A network's run as a CUDA graph. It holds the network and the input, since the graph has only their addresses."""

    def __init__(self, network: Network, x: Tensor) -> None:
        self.network, self.x = network, x
        torch.cuda.synchronize()
        with torch.cuda.stream(torch.cuda.Stream()):
            for _ in range(3):
                network(x)
        torch.cuda.synchronize()
        self.graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self.graph):
            self.output = network(x)
        segments = torch.cuda.memory_snapshot()
        self.pool_bytes = sum(s["total_size"] for s in segments if s["segment_pool_id"] == self.graph.pool())
        self.host_output = torch.empty(self.output.shape)

    def time_from_host(self, host_x: Tensor) -> float:
        """From and to pageable fp32 memory that exists already, with both conversions on the device."""
        start = time.perf_counter()
        self.x.copy_(host_x.cuda())
        self.graph.replay()
        self.host_output.copy_(self.output.float().contiguous())
        return (time.perf_counter() - start) * 1e6


class TorchPeers:
    def __init__(self, case: Case, device: str, precision: str) -> None:
        torch.set_grad_enabled(False)
        torch.cuda.set_device(torch.device(device).index or 0)
        torch.backends.cudnn.benchmark = True
        torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = precision == "tf32"
        torch._inductor.config.freezing = True
        form = {"device": "cuda", "dtype": DTYPES[precision], "memory_format": torch.channels_last}
        self.model = fuse(networks.build(case.network)).to(**form)
        self.host_x = torch.from_numpy(agreement.load_arrays(case.folder, "input")[0])
        self.x = self.host_x.to(**form)
        # Loads cuDNN before it is this process's turn, on a problem that no network has.
        nn.functional.conv2d(torch.ones(1, 8, 4, 4).to(**form), torch.ones(8, 8, 3, 3).to(**form))

    def make(self, name: str, await_turn: AwaitTurn) -> Peer:
        network: Network = self.model
        if name in ("compile", "max-autotune"):
            network = compile_network(copy.deepcopy(self.model), name == "max-autotune", await_turn)
        else:
            await_turn()
        if name == "eager":
            return timed(lambda: network(self.x), lambda: network(self.x))
        replay = Replay(fuse_cudnn(copy.deepcopy(self.model)) if name == "cudnn" else network, self.x)
        weight_bytes = sum(weight.nbytes for weight in self.model.parameters())
        return dataclasses.replace(
            timed(replay.graph.replay, lambda: replay.output),
            memory_bytes=weight_bytes + replay.pool_bytes,
            host_sample=lambda: replay.time_from_host(self.host_x),
        )
