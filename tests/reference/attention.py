"""Attention, in float64."""

import numpy as np


def _attention(attrs, query, key, value, masks, query_scale, scale):
    scores = query.astype("float64") * query_scale @ key.swapaxes(-1, -2) * scale
    scores = scores if attrs.cap is None else attrs.cap * np.tanh(scores)
    for mask, fill in zip(masks, attrs.fills, strict=True):
        mask = np.arange(value.shape[-2]) <= mask if mask.dtype == "int64" else mask
        scores = np.where(mask, scores, fill) if mask.dtype == bool else scores + mask
    powers = np.exp(scores - scores.max(-1, keepdims=True, initial=-np.inf))
    weights, is_blind = powers / powers.sum(-1, keepdims=True), (scores == -np.inf).all(-1, keepdims=True)
    weights = np.where({"nan": np.isnan(weights), "weights": is_blind}.get(attrs.zeros, False), 0, weights)
    result = np.where(is_blind & (attrs.zeros == "result"), 0, weights @ value)
    return result.transpose(attrs.axes or range(result.ndim)).astype(query.dtype)


OPERATORS = {"nn.attention": _attention}
