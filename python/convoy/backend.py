"""Convoy as an ONNX backend, for `onnx.backend.test.BackendTest(convoy.backend)` and whatever else takes one."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper
from onnx.backend import base

from . import _native
from .device import Device
from .errors import InvalidArgument, InvalidModel, NoDevice, Unsupported
from .session import InferenceSession


class BackendRep(base.BackendRep):
    def __init__(self, session: InferenceSession) -> None:
        self.session = session
        self._names = [port.name for port in session.get_inputs()]

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Takes a dict, a list in the model's order, or the only input."""
        if not isinstance(inputs, Mapping):
            values = inputs if isinstance(inputs, list | tuple) else [inputs]
            if len(values) != len(self._names):
                raise InvalidArgument(f"{len(values)} inputs were given, but the model has {self._names}")
            inputs = dict(zip(self._names, values, strict=True))
        outputs = base.namedtupledict("Outputs", [port.name for port in self.session.get_outputs()])
        return outputs(*self.session.run(None, inputs))


class Backend(base.Backend):
    """A device is "CPU", "CUDA" or "CUDA:N", as ONNX writes them, or any of Convoy's names."""

    @classmethod
    def supports_device(cls, device: str) -> bool:
        try:
            Device(device.lower())
        except (NoDevice, InvalidArgument):
            return False
        return True

    @classmethod
    def is_compatible(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> bool:
        """Whether Convoy has all of the model's operators and types."""
        try:
            _native.Model(model.SerializeToString(), False, "cpu", 0, 0, 0, 0, 0)
        except (Unsupported, InvalidModel):
            return False
        return True

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> BackendRep:
        """Passes `precision`, `tune` and `threads` on to the session. The test runner adds its tolerances here."""
        options = {key: kwargs[key] for key in ("precision", "tune", "threads") if key in kwargs}
        return BackendRep(InferenceSession(model.SerializeToString(), device=device.lower(), **options))

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Sequence[tuple[np.dtype[Any], tuple[int, ...]]] | None = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        """The inputs become constants, since some operators take their shapes from them."""
        names = [name for name in node.input if name]
        values = inputs if isinstance(inputs, Mapping) else dict(zip(names, inputs, strict=True))
        constants = [onnx.numpy_helper.from_array(np.asarray(value), name) for name, value in values.items()]
        outputs = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
        opset = helper.make_opsetid(node.domain, kwargs.pop("opset_version", onnx.defs.onnx_opset_version()))
        model = helper.make_model(helper.make_graph([node], "node", [], outputs, constants), opset_imports=[opset])
        return cls.prepare(onnx.shape_inference.infer_shapes(model), device, **kwargs).run([])


supports_device = Backend.supports_device
is_compatible = Backend.is_compatible
prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
