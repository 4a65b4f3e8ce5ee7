"""Slow, plain calculations that share no code with the filters."""

import numpy as np


def joint(model, steps):
    """Mean and covariance of all states stacked, and the matrix and noise that observe them."""
    size = len(model.transition)
    means, variances = [np.asarray(model.initial.mean)], [np.asarray(model.initial.covariance)]
    transition = np.asarray(model.transition)
    for _ in range(steps - 1):
        means.append(transition @ means[-1])
        variances.append(transition @ variances[-1] @ transition.T + np.asarray(model.disturbance))
    covariance = np.zeros((steps, size, steps, size))
    for j in range(steps):
        block = variances[j]
        for i in range(j, steps):
            covariance[i, :, j], covariance[j, :, i] = block, block.T
            block = transition @ block
    loadings = np.broadcast_to(model.loading, (steps, size))
    total = steps * size
    observe = np.einsum("ij,ik->ijk", np.eye(steps), loadings).reshape(steps, total)
    noise = np.diag(np.broadcast_to(model.noise, steps))
    return np.concatenate(means), covariance.reshape(total, total), observe, noise


def observations(model, steps):
    """Mean and covariance of y."""
    mean, covariance, observe, noise = joint(model, steps)
    return observe @ mean, observe @ covariance @ observe.T + noise


def conditioned(mean, covariance, known, values):
    """A Gaussian given its entries `known`."""
    gain = np.linalg.solve(covariance[np.ix_(known, known)], covariance[known]).T
    return mean + gain @ (values - mean[known]), covariance - gain @ covariance[known]
