"""Independent oracles: the objective, its residual and Algorithm 1, in plain NumPy.

Nothing here imports the package. The solver benchmark uses it as its baseline.
"""

import numpy as np


def objective(A, Cs, Ct, Ps, Pt, penalty, gamma, alpha=1.0, w=1.0):
    sums = np.abs(A).sum(axis=0)
    sparsity = {"l1": sums.sum(), "l12": (sums**2).sum() / 2, None: 0.0}[penalty]
    smooth = w * np.sum((A.T @ Cs @ A - Ct) ** 2) + alpha * np.sum((Ps @ A - Pt) ** 2)
    return smooth / 2 + gamma * sparsity


def residual(A, Cs, Ct, Ps, Pt, penalty, gamma, alpha=1.0, w=1.0):
    G = 2 * w * Cs @ A @ (A.T @ Cs @ A - Ct) + alpha * Ps.T @ (Ps @ A - Pt)
    t = {"l1": gamma, "l12": gamma * np.abs(A).sum(axis=0), None: 0.0}[penalty]
    gap = np.where(A != 0, G + t * np.sign(A), np.maximum(np.abs(G) - t, 0))
    return np.linalg.norm(gap) / np.linalg.norm(alpha * Ps.T @ Pt)


def prox(Q, t, penalty):
    if penalty is None:
        return Q
    if penalty == "l12":
        sums = np.cumsum(-np.sort(-np.abs(Q), axis=0), axis=0)
        t = (t * sums / (1 + t * np.arange(1, len(Q) + 1)[:, None])).max(axis=0)
    return np.sign(Q) * np.maximum(np.abs(Q) - t, 0)


def algorithm_one(Cs, Ct, Ps, Pt, penalty, gamma, alpha=1.0, rho=10.0, max_iter=100, inner=50):
    eye = np.eye(len(Cs))
    gram, cross = Ps.T @ Ps, Ps.T @ Pt
    A = B = np.linalg.solve(gram + rho * eye, cross)
    dual = np.zeros_like(A)
    for _ in range(max_iter):
        M = Cs @ A
        hessian = M @ M.T + alpha * gram + rho * eye
        linear = M @ Ct + alpha * cross + dual + rho * A
        eta = np.linalg.eigvalsh(hessian)[-1]
        Q, t = B, 1.0
        for _ in range(inner):
            previous, B = B, prox(Q - (hessian @ Q - linear) / eta, gamma / eta, penalty)
            t_next = (1 + np.sqrt(1 + 4 * t * t)) / 2
            Q, t = B + (t - 1) / t_next * (B - previous), t_next
        M = Cs @ B
        A = np.linalg.solve(M @ M.T + rho * eye, M @ Ct - dual + rho * B)
        dual = dual + rho * (A - B)
        if np.linalg.norm(A - B) < 1e-4:
            break
    return B
