"""The convolution library on PyTorch's own tensors and stream, against its autograd in float64."""

import ctypes as c
from concurrent.futures import ThreadPoolExecutor

import pytest
from library import call, library

torch = pytest.importorskip("torch")

Axes = c.c_int64 * 3
FORWARD, RELU = 0, 1
TOLERANCES = {torch.float32: 1e-5, torch.float16: 2**-10, torch.bfloat16: 2**-7}  # in the order of convoy_dtype


def fields(kind, names):
    return [(name, kind) for name in names.split()]


class Device(c.Structure):
    _fields_ = fields(c.c_int, "kind index")


class Stream(c.Structure):
    _fields_ = (("device", Device), ("id", c.c_uint64))


class Tensor(c.Structure):
    _fields_ = (("layout", c.c_int), ("strides", c.c_int64 * 5))


class Descriptor(c.Structure):
    _fields_ = (
        *fields(c.c_int, "dtype spatial_rank"),
        *fields(c.c_int64, "batch in_channels out_channels groups"),
        *fields(Axes, "input_size filter_size stride dilation pad_before pad_after"),
        ("transposed", c.c_bool),
        ("output_padding", Axes),
        *fields(Tensor, "x weights y"),
        ("activation", c.c_int),
        ("negative_slope", c.c_float),
    )


class Call(c.Structure):
    _fields_ = (
        ("stream", Stream),
        *fields(c.c_void_p, "x weights dy bias residual filter y dx dweights dbias"),
        ("defaults", c.c_uint64 * 8),
    )


# The shapes of x and the weights, whether their channels are last, and the arguments of torch.convolution: stride,
# padding, dilation, transposed, output padding and groups.
LAYERS = {
    "residual block": ((4, 64, 14, 14), (64, 64, 3, 3), True, ((1, 1), (1, 1), (1, 1), False, (0, 0), 1)),
    "stem": ((2, 3, 33, 31), (16, 3, 7, 7), False, ((2, 2), (3, 3), (1, 1), False, (0, 0), 1)),
    "depthwise": ((3, 24, 13, 13), (24, 1, 5, 5), True, ((2, 2), (2, 2), (1, 1), False, (0, 0), 24)),
    "1-D, dilated": ((2, 6, 50), (10, 3, 4), False, ((3,), (5,), (2,), False, (0,), 2)),
    "3-D": ((2, 4, 5, 6, 7), (8, 4, 3, 2, 3), True, ((1, 2, 1), (1, 0, 2), (1, 1, 2), False, (0, 0, 0), 1)),
    "upsampling": ((2, 16, 7, 6), (16, 4, 4, 4), True, ((2, 2), (1, 1), (1, 1), True, (1, 0), 2)),
    "transposed past its filter": ((1, 1, 8, 8), (1, 3, 2, 2), False, ((1, 1), (3, 3), (2, 2), True, (1, 1), 1)),
}


def autograd(layer, dtype):
    """Inputs that `dtype` holds exactly, and results, all in float64 and by their names in a call."""
    x_shape, weights_shape, _, arguments = layer
    random = torch.Generator().manual_seed(1)

    def noise(shape):
        return torch.randn(shape, generator=random).to(dtype).double().requires_grad_()

    transposed, groups = arguments[3], arguments[5]
    x, weights = noise(x_shape), noise(weights_shape)
    bias = noise([weights_shape[1] * groups if transposed else weights_shape[0]])
    y = torch.convolution(x, weights, bias, *arguments)
    dy, residual = noise(y.shape), noise(y.shape)
    dx, dweights, dbias = torch.autograd.grad(y, (x, weights, bias), dy)
    inputs = {"x": x, "weights": weights, "bias": bias, "dy": dy, "residual": residual}
    return inputs, {"y": (y + residual).relu().detach(), "dx": dx, "dweights": dweights, "dbias": dbias}


def describe(layer, tensors):
    x_shape, weights_shape, _, (stride, padding, dilation, transposed, output_padding, groups) = layer
    dtype = list(TOLERANCES).index(tensors["x"].dtype)
    counts = (len(stride), *x_shape[:2], len(tensors["bias"]), groups)
    axes = (x_shape[2:], weights_shape[2:], stride, dilation, padding, padding)
    layouts = (Tensor(strides=tensors[name].stride()) for name in ("x", "weights", "y"))
    return Descriptor(dtype, *counts, *axes, transposed, output_padding, *layouts, RELU)


def largest_error(layer, dtype, device):
    def place(tensor):
        tensor = tensor.detach().to(device, dtype)
        return (
            tensor.movedim(1, -1).contiguous().movedim(-1, 1) if layer[2] and tensor.dim() > 1 else tensor.contiguous()
        )

    inputs, expected = autograd(layer, dtype)
    tensors = {name: place(x) for name, x in inputs.items()} | {
        name: place(x * torch.nan) for name, x in expected.items()
    }
    name, conv = Device(), c.c_void_p()
    arguments = Call(**{name: tensor.data_ptr() for name, tensor in tensors.items()})
    call("device_parse", device.encode(), c.byref(name))
    native = None if device == "cpu" else torch.cuda.current_stream(device).cuda_stream
    call("stream_wrap", name, c.c_void_p(native), c.byref(arguments.stream))
    call("conv_create", name, c.byref(describe(layer, tensors)), None, c.byref(conv))
    call("conv_run", conv, FORWARD, c.byref(arguments))
    call("conv_backward", conv, c.byref(arguments))
    library().convoy_conv_destroy(conv)
    call("stream_synchronize", arguments.stream)
    errors = [(tensors[name].cpu().double() - x).norm() / x.norm() for name, x in expected.items()]
    return torch.stack(errors).max().item()


def test_results_and_gradients_agree_with_autograd(device):
    if device != "cpu" and not torch.cuda.is_available():
        pytest.skip("this PyTorch cannot use the GPU")
    library()
    with ThreadPoolExecutor(16) as threads:  # so that kernels compile side by side
        errors = {
            (name, dtype): threads.submit(largest_error, layer, dtype, device)
            for name, layer in LAYERS.items()
            for dtype in TOLERANCES
        }
    assert not {case: error.result() for case, error in errors.items() if not error.result() <= TOLERANCES[case[1]]}
