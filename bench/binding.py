"""Times what Python adds to a run: on host arrays beside ONNX Runtime, and on a GPU's tensors beside a call from C.

Usage: PYTHONPATH=build/python python3 -m bench.binding [--device cuda:0]. The models do as little as a model can.
"""

import argparse
import importlib.util
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import helper

import convoy

BUILD = Path(os.environ.get("CONVOY_BUILD", "build"))
BAR_US = 10  # the most that Python may add to a run with one input and one output on a GPU

# The shape of the input, and how many outputs of that shape there are.
SMALL, SMALL_THREE = ((1, 16), 1), ((1, 16), 3)
HOST_CASES = [SMALL, SMALL_THREE, ((1, 3, 224, 224), 1), ((1, 3, 1080, 1920), 1), ((32, 3, 512, 512), 1)]


def save_model(folder: Path, shape: tuple[int, ...], outputs: int) -> Path:
    nodes = [helper.make_node(op, ["x"], [f"y{i}"]) for i, op in enumerate(["Relu", "Neg", "Abs"][:outputs])]
    x, *ys = (helper.make_tensor_value_info(name, 1, shape) for name in ["x", *(node.output[0] for node in nodes)])
    model = helper.make_model_gen_version(
        helper.make_graph(nodes, "bench", [x], ys), opset_imports=[helper.make_opsetid("", 17)]
    )
    onnx.save(model, folder / "model.onnx")
    return folder / "model.onnx"


def time_runs(session: Any, x: object, wait: Callable[[], None] = lambda: None, **options: Any) -> float:
    """The median of bursts, as in calls.c. Each result is dropped at once."""
    times, calls, feeds = list[float](), 1, {"x": x}
    deadline = time.perf_counter() + 0.5
    while len(times) < 9 or (len(times) < 101 and time.perf_counter() < deadline):
        start = time.perf_counter()
        for _ in range(calls):
            session.run(None, feeds, **options)
        times.append((time.perf_counter() - start) / calls * 1e6)
        calls = 100 if times[-1] < 100 else 1
        wait()
    return statistics.median(times)


def time_from_c(model: Path, device: str) -> float:
    return float(subprocess.check_output([BUILD / "bench_calls", model, device]))


def compare_on_host(folder: Path) -> None:
    print(f"{'input':>28} outputs {'C':>9} {'Convoy':>9} {'ONNX Runtime':>13}   (microseconds)")
    for shape, outputs in HOST_CASES:
        model, dense = save_model(folder, shape, outputs), np.ones(shape, np.float32)
        inputs = {"": dense}
        if len(shape) == 4:
            inputs[" as HWC"] = np.ones((shape[0], *shape[2:], shape[1]), np.float32).transpose(0, 3, 1, 2)
        from_c = time_from_c(model, "cpu")
        for form, x in inputs.items():
            ours = time_runs(convoy.InferenceSession(model, device="cpu"), x)
            theirs = time_runs(onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"]), x)
            print(f"{'x'.join(map(str, shape)) + form:>28} {outputs:7} {from_c:9.1f} {ours:9.1f} {theirs:13.1f}")


def compare_on_gpu(folder: Path, device: str) -> bool:
    makers: dict[str, Callable[[], object]] = {"convoy.Tensor": lambda: convoy.empty(SMALL[0], device=device)}
    if importlib.util.find_spec("torch"):
        import torch

        makers["PyTorch"] = lambda: torch.zeros(SMALL[0], device=device.replace("hip", "cuda"))
    print(f"{'tensors':>28} outputs {'C':>9} {'Python':>9} {'added':>9}   (microseconds on the host)")
    holds = True
    for shape, count in (SMALL, SMALL_THREE):
        model = save_model(folder, shape, count)
        session, from_c = convoy.InferenceSession(model, device=device), time_from_c(model, device)
        for kind, make in makers.items():
            for given in (None, {port.name: make() for port in session.get_outputs()}):
                ours = time_runs(session, make(), convoy.current_stream(device).synchronize, outputs=given)
                label = kind + (", outputs=" if given else "")
                print(f"{label:>28} {count:7} {from_c:9.1f} {ours:9.1f} {ours - from_c:9.1f}")
                holds &= count > 1 or ours - from_c < BAR_US
    return holds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    device = convoy.Device(parser.parse_args().device).name
    with tempfile.TemporaryDirectory() as folder:
        if device == "cpu":
            compare_on_host(Path(folder))
        elif not compare_on_gpu(Path(folder), device):
            sys.exit(f"Python adds over {BAR_US} microseconds")


if __name__ == "__main__":
    main()
