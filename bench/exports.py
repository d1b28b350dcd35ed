"""Exports networks with both of PyTorch's exporters, for `make test-exports` to hold to ONNX Runtime.

The batch size is left open, and so are the height and the width where a network allows it, so that the files are full
of shape arithmetic.
"""

import argparse
import multiprocessing
import os
import warnings
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor, nn

from bench import networks


@dataclass(frozen=True)
class Export:
    trained: str | None = None  # its name on Hugging Face; the others get calibrated random weights
    any_size: bool = False


EXPORTS = {
    "detr": Export("facebook/detr-resnet-50", any_size=True),
    "vit_b_16": Export("google/vit-base-patch16-224"),
    "convnext_tiny": Export("timm/convnext_tiny.fb_in1k", any_size=True),
    "resnet50": Export("timm/resnet50.a1_in1k", any_size=True),
    "efficientnet_b0": Export("timm/efficientnet_b0.ra_in1k", any_size=True),
    "mobilenet_v3_small": Export("timm/mobilenetv3_small_100.lamb_in1k", any_size=True),
    "deeplabv3": Export(any_size=True),
    "unet": Export(),
    **dict.fromkeys(networks.DETECTOR_SIZES, Export()),
}
EXPORTERS = ("traced", "dynamo")


class Unwrapped(nn.Module):
    """A model from transformers, with plain tensors for results."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, pictures: Tensor) -> tuple[Tensor, ...]:
        results = self.network(pixel_values=pictures)
        return tuple(results[name] for name in ("logits", "pred_boxes") if name in results)


def download(source: str) -> nn.Module:
    # These imports take seconds, and most networks need neither.
    if source.startswith("timm/"):
        import timm

        return timm.create_model(f"hf_hub:{source}", pretrained=True)
    import transformers

    [architecture] = transformers.AutoConfig.from_pretrained(source).architectures
    return Unwrapped(getattr(transformers, architecture).from_pretrained(source))


def untrained_detr() -> nn.Module:
    import transformers

    torch.manual_seed(0)
    network = transformers.DetrForObjectDetection(transformers.DetrConfig(use_pretrained_backbone=False))
    backbone = next(module for module in network.modules() if hasattr(module, "layer4"))
    backbone.load_state_dict(networks.build("resnet50").state_dict(), strict=False)
    return Unwrapped(network)


def write(name: str, folder: Path, exporters: Sequence[str], untrained: bool) -> str:
    torch.set_num_threads(1)
    torch.backends.mha.set_fastpath_enabled(False)  # its fused operator has no ONNX form
    export = EXPORTS[name]
    if export.trained and not untrained:
        network = download(export.trained).eval()
    else:
        network = untrained_detr().eval() if name == "detr" else networks.build(name)
    example = (networks.pictures(name, 2, seed=0),)  # torch.export takes a size of 1 to be fixed
    axes = [0, 2, 3] if export.any_size else [0]
    options = {
        "traced": {"dynamo": False, "dynamic_axes": {"input": axes}},
        "dynamo": {"dynamo": True, "dynamic_shapes": (dict.fromkeys(axes, torch.export.Dim.AUTO),)},
    }
    with warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")
        for exporter in exporters:
            path = folder / f"{name}_{exporter}.onnx"
            torch.onnx.export(network, example, path, input_names=["input"], verbose=False, **options[exporter])
    return name


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", help=f"some of {', '.join(EXPORTS)}; all by default")
    parser.add_argument("--exporter", choices=EXPORTERS, help="only this one")
    parser.add_argument("--untrained", action="store_true", help="download nothing: all weights are random")
    options = parser.parse_args()
    if unknown := set(options.names) - EXPORTS.keys():
        parser.error(f"no network is called {', '.join(sorted(unknown))}")
    exporters = [options.exporter] if options.exporter else EXPORTERS
    options.folder.mkdir(parents=True, exist_ok=True)
    with ProcessPoolExecutor(len(os.sched_getaffinity(0)), multiprocessing.get_context("spawn")) as pool:
        jobs = [
            pool.submit(write, name, options.folder, exporters, options.untrained) for name in options.names or EXPORTS
        ]
        for job in jobs:
            print("Exported", job.result(), flush=True)


if __name__ == "__main__":
    main()
