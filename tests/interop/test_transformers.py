"""Real third-party models, built from their configs with random weights."""

import copy

import pytest
import torch

import torch_layoutops as lo

from .watching import ops_run, our_ops

transformers = pytest.importorskip("transformers")


def training_step(model, inputs, results):
    torch.manual_seed(1)  # for dropout, and Informer's sampled attention
    model.zero_grad()
    out = model(**inputs)
    out.loss.backward()
    results.append((out.loss, out[1], {name: p.grad for name, p in model.named_parameters()}))


def test_mobilevit_v2_under_patch():
    config = transformers.MobileViTV2Config(image_size=64, width_multiplier=0.5, num_labels=5)
    model = transformers.MobileViTV2ForImageClassification(config)
    inputs = {"pixel_values": torch.randn(2, 3, 64, 64), "labels": torch.tensor([1, 3])}
    results = []
    stock = ops_run(training_step, model, inputs, results)
    with lo.patch():
        ours = ops_run(training_step, model, inputs, results)
    torch.testing.assert_close(*results, rtol=0, atol=0)
    for op in ("im2col", "col2im"):
        assert ours[f"layoutops::{op}"] == stock[f"aten::{op}"] > 0


def test_informer_under_convert():
    config = transformers.InformerConfig(
        prediction_length=8,
        context_length=24,
        lags_sequence=[1, 2],
        num_time_features=1,
        d_model=16,
    )
    model = transformers.InformerForPrediction(config)
    inputs = {
        "past_values": torch.randn(3, 26),
        "past_time_features": torch.randn(3, 26, 1),
        "past_observed_mask": torch.ones(3, 26),
        "future_values": torch.randn(3, 8),
        "future_time_features": torch.randn(3, 8, 1),
    }
    results = []
    stock = ops_run(training_step, model, inputs, results)
    ours = ops_run(training_step, lo.convert(copy.deepcopy(model)), inputs, results)
    torch.testing.assert_close(*results)
    assert ours["layoutops::circular_pad"] == stock["aten::_pad_circular"] > 0
    assert our_ops(ours) == {"circular_pad", "circular_pad_backward"}
    assert "aten::_pad_circular" not in ours
