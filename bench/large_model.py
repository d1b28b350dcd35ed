"""Writes a model of 1 GB, convolutions with BatchNorm, for bench_loading to measure."""

import sys

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

LAYERS, WIDTH = 60, 2048

generator = np.random.default_rng(0)
model = helper.make_model(helper.make_graph([], "large", [], []), opset_imports=[helper.make_opsetid("", 17)])
graph = model.graph
for i in range(LAYERS):
    weights = generator.standard_normal((WIDTH, WIDTH, 1, 1), np.float32) / np.float32(WIDTH**0.5)
    statistics = {f"{name}{i}": generator.random(WIDTH, np.float32) + 0.5 for name in ("gain", "bias", "mean", "var")}
    graph.initializer.extend(numpy_helper.from_array(x, name) for name, x in {f"w{i}": weights, **statistics}.items())
    graph.node.append(helper.make_node("Conv", [f"x{i}", f"w{i}"], [f"y{i}"]))
    graph.node.append(helper.make_node("BatchNormalization", [f"y{i}", *statistics], [f"x{i + 1}"]))
graph.input.append(helper.make_tensor_value_info("x0", TensorProto.FLOAT, ["batch", WIDTH, 2, 2]))
graph.output.append(helper.make_tensor_value_info(f"x{LAYERS}", TensorProto.FLOAT, ["batch", WIDTH, 2, 2]))
onnx.save(model, sys.argv[1])
