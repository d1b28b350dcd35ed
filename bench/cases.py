"""A case is a network at one batch size. Its model, inputs and reference outputs are kept for later runs."""

import argparse
import hashlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from bench import agreement
from bench.agreement import Array, Part

SUITE = ("resnet18", "resnet50", "mobilenet_v2", "googlenet", "inception_v3", "efficientnet_b0", "yolov8n")


@dataclass(frozen=True)
class Case:
    network: str  # a name, or the path of an ONNX file
    batch: int
    store: Path

    @property
    def is_file(self) -> bool:
        return self.network.lower().endswith(".onnx")

    @property
    def label(self) -> str:
        return f"{Path(self.network).name}:{self.batch}"

    @property
    def folder(self) -> Path:
        return self.store / self.label.replace(":", "_")

    @property
    def model(self) -> Path:
        return Path(self.network) if self.is_file else self.folder / "model.onnx"

    @property
    def parts(self) -> list[Part]:
        return [] if self.is_file else agreement.parts_of(self.network)

    def error(self, outputs: list[Array]) -> float:
        expected = agreement.load_arrays(self.folder, "expected")
        return max(agreement.part_errors(outputs, expected, self.parts))


def parse_cases(texts: list[str], store: Path) -> list[Case]:
    """Reads NETWORK[:BATCH[,BATCH...]], where the network "suite" stands for all of SUITE."""
    cases = []
    for text in texts:
        network, _, batches = text.partition(":")
        for batch in (batches or "1").split(","):
            if not batch.isdecimal() or int(batch) < 1:
                raise argparse.ArgumentTypeError(f'the batch size in "{text}" is not a whole number from 1 up')
            cases += [Case(name, int(batch), store) for name in (SUITE if network == "suite" else [network])]
    cases = list(dict.fromkeys(cases))
    if len({case.folder for case in cases}) < len(cases):
        raise argparse.ArgumentTypeError("two models have the same file name; time them in separate runs")
    return cases


def recipe(case: Case) -> str:
    """Stands for all that a case's files are made from."""
    sources = [Path(__file__).with_name(f"{name}.py") for name in ("architectures", "networks", "cases", "agreement")]
    made_from = [path.read_bytes() for path in ([*sources, case.model] if case.is_file else sources)]
    return hashlib.sha256(b"".join(made_from)).hexdigest()


def prepare(case: Case, threads: int) -> None:
    """Writes the case's files, unless they are up to date."""
    stamp, made_from = case.folder / "recipe", recipe(case)
    if stamp.exists() and stamp.read_text() == made_from:
        return
    case.folder.mkdir(parents=True, exist_ok=True)
    stamp.unlink(missing_ok=True)
    if case.is_file:
        session = agreement.open_reference(case.model, threads)
        inputs = agreement.random_inputs(session, 1, case.batch)
        # Larger floats, since a detector that sees nothing in either input says much the same of both.
        others = agreement.random_inputs(session, 2, case.batch, gain=8)
        if case.batch > 1 and inputs[0].shape[0] != case.batch:
            raise ValueError(f"the model fixes its batch size at {inputs[0].shape[0]}")
        reference = agreement.accurate_reference(case.model, threads)
        expected = agreement.run_reference(reference, inputs)
        for i, output in enumerate(session.get_outputs()):  # rounded as the model's own types have it
            expected[i] = expected[i].astype(agreement.input_dtype(output))
        pair = agreement.run_reference(reference, others), expected
    else:
        from bench import networks  # only these cases need PyTorch

        network = networks.build(case.network)
        networks.export(network, case.network, case.batch, case.model)
        inputs = [networks.pictures(case.network, case.batch, seed=1).numpy()]
        expected = agreement.run_reference(agreement.open_reference(case.model, threads), inputs)
        pair = [network(networks.pictures(case.network, 1, seed=2)).numpy()], [expected[0][:1]]
    change = max(agreement.part_errors(*pair, case.parts))
    if not agreement.LEAST_CHANGE <= change < np.inf:
        raise ValueError(f"another input changes the output by {change:.1e}, so agreement would prove nothing")
    agreement.save_arrays(case.folder, "input", inputs)
    agreement.save_arrays(case.folder, "expected", expected)
    stamp.write_text(made_from)
