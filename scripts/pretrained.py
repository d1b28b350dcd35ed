"""Downloads a trained ResNet from Hugging Face and writes it as ONNX, with no need of PyTorch."""

import argparse
import itertools
import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import onnx
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper
from safetensors.numpy import load_file

LABELLED_MODEL = "microsoft/resnet-50"  # its configuration names ImageNet's classes

Unit = tuple[str, str]  # the names of a convolution and its BatchNorm


@dataclass(frozen=True)
class Naming:
    """What a library calls the parts of a ResNet. Stages, blocks and layers count from 0."""

    stem: Unit
    layer: Callable[[int, int, int], Unit]
    shortcut: Callable[[int, int], Unit]
    classifier: str


def transformers_unit(prefix: str) -> Unit:
    return f"resnet.{prefix}.convolution", f"resnet.{prefix}.normalization"


NAMINGS = {
    LABELLED_MODEL: Naming(
        transformers_unit("embedder.embedder"),
        lambda stage, block, layer: transformers_unit(f"encoder.stages.{stage}.layers.{block}.layer.{layer}"),
        lambda stage, block: transformers_unit(f"encoder.stages.{stage}.layers.{block}.shortcut"),
        "classifier.1",
    ),
    "timm/resnet18.a1_in1k": Naming(
        ("conv1", "bn1"),
        lambda stage, block, i: (f"layer{stage + 1}.{block}.conv{i + 1}", f"layer{stage + 1}.{block}.bn{i + 1}"),
        lambda stage, block: (f"layer{stage + 1}.{block}.downsample.0", f"layer{stage + 1}.{block}.downsample.1"),
        "fc",
    ),
}


class ResNetWriter:
    """Finds the network's depth and widths from the weights."""

    def __init__(self, weights: dict[str, NDArray[Any]], naming: Naming) -> None:
        self.weights, self.naming = weights, naming
        self.nodes: list[onnx.NodeProto] = []

    def add(self, op: str, name: str, inputs: list[str], **attributes: Any) -> str:
        self.nodes.append(helper.make_node(op, inputs, [name], name, **attributes))
        return name

    def has(self, unit: Unit) -> bool:
        return f"{unit[0]}.weight" in self.weights

    def filter_size(self, unit: Unit) -> int:
        return self.weights[f"{unit[0]}.weight"].shape[-1]

    def unit(self, x: str, unit: Unit, stride: int) -> str:
        conv, norm = unit
        size = self.filter_size(unit)
        window = {"kernel_shape": [size] * 2, "strides": [stride] * 2, "pads": [size // 2] * 4}
        x = self.add("Conv", conv, [x, f"{conv}.weight"], **window)
        statistics = [f"{norm}.{part}" for part in ("weight", "bias", "running_mean", "running_var")]
        return self.add("BatchNormalization", norm, [x, *statistics], epsilon=1e-5)

    def relu(self, x: str) -> str:
        return self.add("Relu", f"{x}.relu", [x])

    def block(self, x: str, stage: int, block: int) -> str:
        stride = 2 if stage and not block else 1
        layers = list(itertools.takewhile(self.has, (self.naming.layer(stage, block, i) for i in itertools.count())))
        strided = next(unit for unit in layers if self.filter_size(unit) == 3)
        branch = x
        for unit in layers:
            branch = self.unit(self.relu(branch) if branch != x else x, unit, stride if unit == strided else 1)
        if self.has(shortcut := self.naming.shortcut(stage, block)):
            x = self.unit(x, shortcut, stride)
        return self.relu(self.add("Add", f"{branch}.sum", [branch, x]))

    def model(self) -> onnx.ModelProto:
        x = self.relu(self.unit("input", self.naming.stem, 2))
        x = self.add("MaxPool", "stem_pool", [x], kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
        for stage in range(4):
            block = 0
            while self.has(self.naming.layer(stage, block, 0)):
                x = self.block(x, stage, block)
                block += 1
        x = self.add("Flatten", "features", [self.add("GlobalAveragePool", "pool", [x])])
        weight, bias = (f"{self.naming.classifier}.{part}" for part in ("weight", "bias"))
        self.add("Gemm", "logits", [x, weight, bias], transB=1)
        used = [name for node in self.nodes for name in node.input if name in self.weights]
        graph = helper.make_graph(
            self.nodes,
            "resnet",
            [helper.make_tensor_value_info("input", TensorProto.FLOAT, ["batch", 3, 224, 224])],
            [helper.make_tensor_value_info("logits", TensorProto.FLOAT, ["batch", len(self.weights[bias])])],
            [numpy_helper.from_array(self.weights[name], name) for name in used],
        )
        return helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", 17)])


def write_whole(path: Path, contents: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f"{path.name}.part")
    draft.write_bytes(contents)
    draft.replace(path)


def write_model(name: str, path: Path) -> None:
    weights = load_file(hf_hub_download(name, "model.safetensors"))
    write_whole(path, ResNetWriter(weights, NAMINGS[name]).model().SerializeToString())


def write_labels(path: Path) -> None:
    labels = json.loads(Path(hf_hub_download(LABELLED_MODEL, "config.json")).read_bytes())["id2label"]
    write_whole(path, "".join(f"{labels[str(i)]}\n" for i in range(len(labels))).encode())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=NAMINGS)
    parser.add_argument("model", type=Path, help="the ONNX file to write")
    parser.add_argument("--labels", type=Path, help="also write the names of the classes")
    options = parser.parse_args()
    try:
        if options.labels:
            write_labels(options.labels)
        write_model(options.name, options.model)
    except OSError as error:
        parser.exit(1, f"cannot get {options.name}: {error}\n")


if __name__ == "__main__":
    main()
