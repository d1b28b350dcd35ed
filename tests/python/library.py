"""Builds small ONNX models, and runs them in this process through the library's C interface."""

import contextlib
import ctypes as c
import functools
import os
from pathlib import Path

import numpy as np
import onnx
from conftest import BUILD
from onnx import helper, numpy_helper

BFLOAT16 = helper.tensor_dtype_to_np_dtype(onnx.TensorProto.BFLOAT16)
DTYPES = [np.dtype(name) for name in ("float32", "float16", BFLOAT16, "int64", "int32", "int8", "uint8", "bool")]
INVALID_ARGUMENT, INVALID_MODEL, UNSUPPORTED, IO = 1, 2, 3, 4
TUNE_QUICK, TUNE_OFF = 0, 1


class Shape(c.Structure):
    _fields_ = (("rank", c.c_int), ("dims", c.c_int64 * 8))


class TensorInfo(c.Structure):
    _fields_ = (("name", c.c_char_p), ("dtype", c.c_int), ("shape", Shape), ("bytes", c.c_size_t))


class Signature(c.Structure):
    _fields_ = (("counts", c.c_int * 2), ("inputs", c.POINTER(TensorInfo)), ("outputs", c.POINTER(TensorInfo)))


class Options(c.Structure):
    _fields_ = (("device", c.c_int * 2), ("precision", c.c_int), ("tune", c.c_int), ("defaults", c.c_uint64 * 32))


class ConvoyError(Exception):
    def __init__(self, status, message):
        super().__init__(message)
        self.status = status


@functools.cache
def library():
    os.environ.setdefault("CONVOY_CACHE_DIR", str(BUILD / "cache"))
    loaded = c.CDLL(str(BUILD / "libconvoy.so"))
    loaded.convoy_last_error.restype = c.c_char_p
    loaded.convoy_plan_signature.restype = loaded.convoy_model_signature.restype = Signature
    return loaded


def call(name, *arguments):
    status = getattr(library(), f"convoy_{name}")(*arguments)
    if status:
        raise ConvoyError(status, library().convoy_last_error().decode(errors="replace"))


def load(source, device, handle, tune=TUNE_OFF):
    options = Options(tune=tune)
    call("device_parse", device.encode(), options.device)
    if isinstance(source, Path):
        call("model_load", os.fsencode(source), c.byref(options), c.byref(handle))
        return
    content = source if isinstance(source, bytes) else source.SerializeToString()
    call("model_load_bytes", content, c.c_size_t(len(content)), c.byref(options), c.byref(handle))


def addresses(arrays):
    return (c.c_void_p * len(arrays))(*(array.ctypes.data for array in arrays))


def run_context(plan, context, inputs):
    signature = library().convoy_plan_signature(plan)
    assert signature.counts[0] == len(inputs)
    inputs = [np.asarray(x, DTYPES[info.dtype], order="C") for x, info in zip(inputs, signature.inputs, strict=False)]
    buffers = [np.full(info.bytes, 0xAB, np.uint8) for info in signature.outputs[: signature.counts[1]]]
    call("context_run", context, addresses(inputs), addresses(buffers))
    outputs = []
    for index, buffer in enumerate(buffers):
        info = TensorInfo()
        call("context_output", context, index, c.byref(info))
        assert not buffer[info.bytes :].any()
        outputs.append(buffer[: info.bytes].view(DTYPES[info.dtype]).reshape(info.shape.dims[: info.shape.rank]))
    return outputs


def run_each(source, input_sets, device="cpu"):
    """Runs one context on several lists of inputs, all of the same shapes. `source` is a model, its bytes or a path."""
    model, plan, context = c.c_void_p(), c.c_void_p(), c.c_void_p()
    shapes = (Shape * len(input_sets[0]))(*((np.ndim(x), np.shape(x)) for x in input_sets[0]))
    try:
        load(source, device, model)
        declared = library().convoy_model_signature(model)
        first = [np.asarray(x, DTYPES[declared.inputs[i].dtype], order="C") for i, x in enumerate(input_sets[0])]
        call("plan_create_for", model, shapes if len(shapes) else None, addresses(first), c.byref(plan))
        call("context_create", plan, c.byref(context))
        return [run_context(plan, context, inputs) for inputs in input_sets]
    finally:
        library().convoy_context_destroy(context)
        library().convoy_plan_destroy(plan)
        library().convoy_model_destroy(model)


def run(source, *inputs, device="cpu"):
    return run_each(source, [inputs], device)[0]


class Output(c.Structure):
    _fields_ = (("info", TensorInfo), ("data", c.c_void_p), ("capacity", c.c_size_t))


@contextlib.contextmanager
def loaded_model(source, device, tune=TUNE_OFF):
    """Gives a function that runs a model of one output through convoy_model_run, on inputs of the model's types."""
    model, output = c.c_void_p(), Output()

    def run_model(*inputs):
        shapes = (Shape * len(inputs))(*((x.ndim, x.shape) for x in inputs))
        call("model_run", model, shapes, addresses(inputs), c.byref(output))
        info = output.info
        elements = np.frombuffer(c.string_at(output.data, info.bytes), DTYPES[info.dtype])
        return elements.reshape(info.shape.dims[: info.shape.rank])

    try:
        load(source, device, model, tune)
        yield run_model
    finally:
        c.CDLL(None).free(c.c_void_p(output.data))
        library().convoy_model_destroy(model)


def node(op, inputs, outputs="y", **attributes):
    """Names are separated by spaces, and _ is one left empty."""
    inputs, outputs = ([name.replace("_", "") for name in names.split()] for names in (inputs, outputs))
    return helper.make_node(op, inputs, outputs, **attributes)


def make_model(nodes, inputs, constants=None, outputs="y", opset=19, functions=()):
    """`inputs` maps names to arrays like those to come. The outputs' types are inferred, or else float32."""
    ports = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in inputs.items()
    ]
    initializers = [numpy_helper.from_array(np.asarray(x), name) for name, x in (constants or {}).items()]
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid("local", 1)]
    graph = helper.make_graph(nodes, "test", ports, [], initializers)
    model = helper.make_model(graph, opset_imports=opsets, functions=functions, ir_version=10)
    try:
        inferred = onnx.shape_inference.infer_shapes(model).graph.value_info
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError):
        inferred = []
    types = {value.name: value.type.tensor_type.elem_type for value in [*ports, *inferred]}
    model.graph.output.extend(
        helper.make_tensor_value_info(name, types.get(name) or onnx.TensorProto.FLOAT, None) for name in outputs.split()
    )
    return model


def floats(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)


def assert_same(actual, expected, rtol=1e-4, atol=1e-5):
    assert len(actual) == len(expected)
    for ours, theirs in zip(actual, map(np.asarray, expected), strict=True):
        assert ours.shape == theirs.shape
        assert ours.dtype == (np.float32 if theirs.dtype == np.float64 else theirs.dtype)
        if theirs.dtype.kind in "iub":
            np.testing.assert_array_equal(ours, theirs)
        else:
            np.testing.assert_allclose(ours.astype(np.float64), theirs.astype(np.float64), rtol, atol)
