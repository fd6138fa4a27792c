"""Derives the coefficients of the WGSL maths, and prints them from the constant term up. Run it as a script."""

import math

import numpy as np

erf, erfc = np.vectorize(math.erf), np.vectorize(math.erfc)
LN2 = math.log(2)


def nodes(low, high, count=2000):
    return low + (high - low) * (1 - np.cos(np.pi * (np.arange(count) + 0.5) / count)) / 2


def minimax(columns, target, weight):
    """Lawson's method: least squares, reweighted until the largest weighted error is least."""
    share = np.ones_like(target)
    norms = np.linalg.norm(columns * weight[:, None], axis=0)
    for _ in range(200):
        rows = weight * np.sqrt(share)
        solution = np.linalg.lstsq(columns * rows[:, None] / norms, target * rows)[0] / norms
        share *= np.abs(columns @ solution - target) * weight + 1e-30
        share /= share.sum()
    return solution


def fit(columns, target, weight, fixed_point=0):
    """Rounds one coefficient at a time and refits the rest. The first `fixed_point` have 31 fraction bits."""
    coefficients = []
    for k in range(columns.shape[1]):
        best = minimax(columns[:, k:], target, weight)[0]
        coefficients.append(round(best * 2**31) if k < fixed_point else np.float32(best))
        target = target - columns[:, k] * float(coefficients[-1]) / (2**31 if k < fixed_point else 1)
    return coefficients, np.abs(target * weight).max()


def polynomial(x, powers, target, result, fixed_point=0):
    """These powers of x, fitted to `target` with errors taken relative to `result`."""
    return fit(x[:, None] ** np.array(powers), target, 1 / np.abs(result), fixed_point)


def normal_tail(x):
    """(1/2 + p1 x + ... + p4 x^4) / (1 + q1 x + ... + q5 x^5), made linear by multiplying out the denominator."""
    ratio = erfc(x / math.sqrt(2)) / 2 * np.exp(x * x / 2)
    powers = x[:, None] ** np.arange(1, 6)
    columns = np.hstack([powers[:, :4], -ratio[:, None] * powers])
    denominator = (1 + x / 2) ** 5
    for _ in range(4):
        denominator = 1 + powers @ minimax(columns, ratio - 0.5, 1 / (ratio * denominator))[4:]
    return fit(columns, ratio - 0.5, 1 / (ratio * denominator))


def fits():
    x = nodes(0, LN2)
    yield "exp", polynomial(x, range(2, 7), np.expm1(x) - x, np.exp(x))
    x = nodes(-1.125, 1.125)
    yield "expm1", polynomial(x, range(2, 10), np.expm1(x) - x, np.expm1(x))
    x = nodes(math.sqrt(0.5) - 1, math.sqrt(2) - 1)
    yield "log", polynomial(x, range(2, 11), np.log1p(x) - x, np.log1p(x))
    yield "pow: log2", polynomial(x, range(13), np.log1p(x) / x / LN2, np.log1p(x) / x / LN2, fixed_point=5)
    x = nodes(-0.5, 0.5)
    yield "pow: exp2", polynomial(x, range(1, 8), np.exp2(x) - 1, np.exp2(x), fixed_point=3)
    x = nodes(0, math.pi / 4)
    yield "sin", polynomial(x, range(3, 9, 2), np.sin(x) - x, np.sin(x))
    yield "cos", polynomial(x, range(2, 10, 2), np.cos(x) - 1, np.cos(x))
    yield "tan", polynomial(x, range(3, 17, 2), np.tan(x) - x, np.tan(x))
    x = nodes(0, 1)
    yield "atan", polynomial(x, range(3, 19, 2), np.arctan(x) - x, np.arctan(x))
    yield "tanh", polynomial(x, range(3, 17, 2), np.tanh(x) - x, np.tanh(x))
    yield "erf below 1", polynomial(x, range(1, 15, 2), erf(x) - x, erf(x))
    x = nodes(1, 4)
    yield "erf above 1, in x - 1", polynomial(x - 1, range(6), np.log2(erfc(x)), erf(x) / erfc(x) / LN2)
    yield "gelu", normal_tail(nodes(0, 13.25))
    x = nodes(0, 6.25)
    yield "gelu for float16", polynomial(x, range(1, 8), np.log2(erfc(x / math.sqrt(2))), np.full_like(x, 1 / LN2))


if __name__ == "__main__":
    for name, (coefficients, error) in fits():
        print(f"{name}, relative error {error:.1e}:", ", ".join(map(str, coefficients)))
