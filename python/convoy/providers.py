"""ONNX Runtime's execution providers, as Convoy's devices."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from .device import Device
from .errors import InvalidArgument

Provider = str | tuple[str, Mapping[str, Any]]

CPU = "CPUExecutionProvider"
# Each kind of device, and the providers that stand for it. A session reports the first.
NAMES = {
    "cuda": ("CUDAExecutionProvider", "TensorrtExecutionProvider", "NvTensorRTRTXExecutionProvider"),
    "hip": ("ROCMExecutionProvider", "MIGraphXExecutionProvider"),
    "cpu": (CPU, "OpenVINOExecutionProvider", "DnnlExecutionProvider", "XnnpackExecutionProvider"),
}
PRECISION_SWITCHES = {
    "trt_fp16_enable": "fp16",
    "migraphx_fp16_enable": "fp16",
    "trt_bf16_enable": "bf16",
    "migraphx_bf16_enable": "bf16",
    "use_tf32": "tf32",
}


def providers_of(device: Device) -> list[str]:
    return list(dict.fromkeys([NAMES[device.kind][0], CPU]))


def get_available_providers() -> list[str]:
    return providers_of(Device())


def get_device() -> str:
    return "CPU" if Device().kind == "cpu" else "GPU"


def preload_dlls(cuda: bool = True, cudnn: bool = True, msvc: bool = True, directory: str | None = None) -> None:
    """There is nothing to do: Convoy looks for NVIDIA's libraries as it needs them."""


def pair_up(
    providers: Sequence[Provider], options: Sequence[Mapping[str, Any]] | None
) -> list[tuple[str, Mapping[str, Any]]]:
    if isinstance(providers, str):
        raise InvalidArgument(f"providers must be a list, such as [{providers!r}]")
    if options and len(options) != len(providers):
        raise InvalidArgument(f"there are {len(providers)} providers but {len(options)} provider_options")
    pairs = []
    for provider, own in zip(providers, options or [{}] * len(providers), strict=True):
        match provider:
            case str(name):
                pairs.append((name, own))
            case (str(name), Mapping() as inner):
                pairs.append((name, {**own, **inner}))
            case _:
                raise InvalidArgument(f"a provider is a name, or a name and a dict of options, not {provider!r}")
    return pairs


def choose(providers: Sequence[Provider], options: Sequence[Mapping[str, Any]] | None) -> tuple[str, str | None]:
    """The device and the precision of the first provider that this machine has."""
    pairs = pair_up(providers, options)
    for name, own in pairs:
        if name in NAMES["cpu"]:
            return "cpu", None
        # A GPU that is there but unusable raises here, with the cure.
        kind = next((kind for kind, names in NAMES.items() if name in names), None)
        if kind and Device().kind == kind:
            asked = [to for key, to in PRECISION_SWITCHES.items() if str(own.get(key)).lower() in ("1", "true")]
            return f"{kind}:{own.get('device_id', 0)}", asked[0] if asked else None
    warnings.warn(f"this machine has none of {[name for name, _ in pairs]}, so the CPU is used", stacklevel=4)
    return "cpu", None
