"""Small models, written out for the command to read."""

import numpy as np
import onnx
from onnx import helper, numpy_helper


def save(path, nodes, inputs, outputs, weights=None, dtype="float32"):
    """`inputs` and `outputs` map names to shapes."""
    element = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    inputs, outputs = (
        [helper.make_tensor_value_info(name, element, shape) for name, shape in side.items()]
        for side in (inputs, outputs)
    )
    initializers = [numpy_helper.from_array(array, name) for name, array in (weights or {}).items()]
    graph = helper.make_graph(nodes, "test", inputs, outputs, initializers)
    onnx.save(helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", 17)]), path)
    return path


def identity(folder, shape, dtype="float32"):
    """Shows what the command made of a file."""
    nodes = [helper.make_node("Identity", ["x"], ["y"])]
    return save(folder / "identity.onnx", nodes, {"x": shape}, {"y": shape}, dtype=dtype)


def classifier(folder, shape=(1, 3, 16, 16), conv_name="conv"):
    """Gives ten scores."""
    generator = np.random.default_rng(1)
    shapes = {"filters": (8, 3, 3, 3), "bias": (8,), "classes": (8, 10)}
    weights = {name: generator.standard_normal(size, np.float32) for name, size in shapes.items()}
    nodes = [
        helper.make_node("Conv", ["image", "filters", "bias"], ["filtered"], conv_name),
        helper.make_node("Relu", ["filtered"], ["active"]),
        helper.make_node("GlobalAveragePool", ["active"], ["pooled"]),
        helper.make_node("Flatten", ["pooled"], ["features"]),
        helper.make_node("MatMul", ["features", "classes"], ["scores"]),
    ]
    return save(folder / "classifier.onnx", nodes, {"image": shape}, {"scores": (shape[0], 10)}, weights)
