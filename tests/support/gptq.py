"""GPTQ as its paper gives it, in float64, and what tests need to compare codes with it."""

import json

import numpy as np

from support.tensors import grid_of


def textbook_gptq(weight, hessian, scales, zeros, bits, damping=0.01):
    """Three factorizations and one column at a time, by falling diagonal. Cells are per weight."""
    order = np.argsort(-np.diag(hessian), kind="stable")
    damped = hessian + damping * np.diag(hessian).mean() * np.eye(len(hessian))
    upper = np.linalg.cholesky(np.linalg.inv(damped[np.ix_(order, order)])).T
    remaining, codes = weight[:, order].astype("f8"), np.zeros(weight.shape)
    for place, column in enumerate(order):
        scale, zero = scales[:, column], zeros[:, column]
        codes[:, column] = np.clip(np.rint(remaining[:, place] / scale) + zero, 0, 2**bits - 1)
        error = (remaining[:, place] - scale * (codes[:, column] - zero)) / upper[place, place]
        remaining[:, place:] -= np.outer(error, upper[place, place:])
    return codes


def agreement(written, module, bits, weight, hessian, damping=0.01):
    """The share of a module's codes that are the textbook's, on the module's own grid."""
    codes, scales, zeros = grid_of(written, module, bits)
    return np.mean(codes == textbook_gptq(weight, hessian, scales, zeros, bits, damping))


def without_outliers(gaps):
    """One pass's rows, with none longer than three times the median."""
    lengths = np.linalg.norm(gaps, axis=1, keepdims=True)
    return gaps / np.maximum(lengths / (3 * np.sort(lengths.ravel())[len(gaps) // 2]), 1)


def rows_of_ids(samples):
    return "\n".join(json.dumps({"input_ids": [int(i) for i in ids]}) for ids in samples).encode()
