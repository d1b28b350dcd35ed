"""The examples in the manual's pages, and a model for them."""

import re

import numpy as np
import onnxruntime
import small_models
from conftest import ROOT


def examples(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / "docs" / page).read_text(), re.MULTILINE | re.DOTALL)


def save_model(folder):
    """Writes model.onnx, and gives a function that checks its scores for some pictures, in fp16 at worst."""
    path = small_models.classifier(folder, ("batch", 3, 224, 224)).rename(folder / "model.onnx")
    reference = onnxruntime.InferenceSession(path)

    def check(pictures, scores):
        [expected] = reference.run(None, {"image": pictures})
        assert scores.shape == expected.shape
        assert np.linalg.norm(scores - expected) < 1e-2 * np.linalg.norm(expected)

    return check
