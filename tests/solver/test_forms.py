"""The solver's forms for large problems and for other devices, against oracles and against each other."""

from dataclasses import replace
from functools import cache

import algorithm_one as oracle
import numpy as np
import pytest
from distributed import wait
from problems import matrices, standardised, synthetic

from sft_dask.execution.blocks import ClusterExecutor
from sft_dask.numerics.devices import to_device, to_numpy
from sft_dask.solver import inversion
from sft_dask.solver.columns import split
from sft_dask.solver.curvature import Curvature
from sft_dask.solver.executor import Blocks, Executor
from sft_dask.solver.problem import Problem
from sft_dask.solver.sketch import sketch
from sft_dask.solver.solve import Settings, solve


def posed(task, **weights):
    Cs, Ct, Ps, Pt = matrices(task)
    counts = {"n_source": len(task["source"]), "n_target": len(task["target"]), "n_pairs": len(Ps)}
    return Problem(Cs, Ct, Ps.T @ Ps, Ps.T @ Pt, (Pt**2).sum(), **{"gamma": 1.0} | weights | counts)


@cache
def few_factors():
    rng = np.random.default_rng(0)
    hidden = 2 * rng.standard_normal((2100, 16))
    source, target = (
        hidden @ rng.standard_normal((16, width)) + rng.standard_normal((2100, width)) for width in (512, 520)
    )
    pairs = {"paired_source": source[:100], "paired_target": target[:100]}
    return standardised({"source": source[100:1100], "target": target[1100:]} | pairs)


def test_each_entry_can_have_its_own_weight():
    task = standardised(synthetic())
    weights = np.random.default_rng(0).uniform(0, 5, (12, 9)) * (1 - np.eye(12, 9))
    problem = posed(task, gamma=2.0, covariance_weight=0, ridge=0.5, entry_weights=weights)
    found = solve(problem, Settings(tol=1e-10, n_blocks=2))
    A, misfit = found.mapping, task["paired_source"] @ found.mapping - task["paired_target"]
    gradient = task["paired_source"].T @ misfit + 0.5 * A
    assert 0.2 < (A == 0).mean() < 0.9
    np.testing.assert_allclose(gradient[A != 0], -2 * (weights * np.sign(A))[A != 0], atol=1e-6)
    assert (np.abs(gradient) <= 2 * weights + 1e-6).all()
    expected = (misfit**2).sum() / 2 + (A**2).sum() / 4 + 2 * (weights * np.abs(A)).sum()
    assert found.objective == pytest.approx(expected)


def test_a_sketch_changes_neither_the_answer_nor_the_reported_figures(monkeypatch):
    problem, arguments = posed(few_factors(), gamma=5.0), (*matrices(few_factors()), "l1", 5.0)
    assert sketch(problem).source.array.shape[1] < 20
    found = solve(problem, Settings(tol=2e-4))
    assert found.converged
    assert found.objective == pytest.approx(oracle.objective(found.mapping, *arguments), rel=1e-9)
    assert found.residual == pytest.approx(oracle.residual(found.mapping, *arguments), rel=1e-6)
    assert (np.diff([step.objective for step in found.history]) < 1e-5 * found.objective).all()
    monkeypatch.setattr("sft_dask.solver.sketch.MAX_ERROR", 0)
    assert found.objective == pytest.approx(solve(problem, Settings(tol=2e-4)).objective, rel=1e-4)


def test_a_flat_spectrum_gets_no_sketch():
    rng = np.random.default_rng(0)
    heights = {"source": 700, "target": 700, "paired_source": 50, "paired_target": 50}
    assert sketch(posed({name: rng.standard_normal((n, 512)) for name, n in heights.items()})) is None


def test_a_rough_solve_is_within_about_its_tol():
    found = solve(posed(few_factors()), Settings(tol=1e-2, rough=True))
    assert found.mapping.dtype == np.float64
    assert oracle.residual(found.mapping, *matrices(few_factors()), "l1", 1.0) < 1.5e-2


@pytest.mark.parametrize("n_blocks", [2, 3, 7])
def test_panels_give_the_inverse(monkeypatch, n_blocks):
    monkeypatch.setattr(inversion, "PANEL_WIDTH", 20)
    problem = posed(standardised(synthetic(source_width=103, target_width=14)), ridge=0.3)
    rng = np.random.default_rng(0)
    A, shift = rng.standard_normal(problem.shape), rng.uniform(1, 2, 103)
    blocks = Blocks(split(problem, n_blocks), Executor())
    blocks.place()
    blocks.load("float64")
    found = inversion.inverses(blocks, Curvature(shift, 4.0, 0.5), blocks.shares(blocks.scatter(A)), False)
    Cs = problem.source_covariance
    H = 4 * Cs @ A @ A.T @ Cs + 0.5 * Cs + problem.pair_gram + np.diag(shift + 0.3)
    np.testing.assert_allclose(found[-1].array @ H, np.eye(103), atol=1e-7)


SHAPES = {
    "dense": {},
    "wide target": {"target_width": 60},
    "thin": {"n": 10, "source_width": 70, "target_width": 50, "n_pairs": 8},
    "outlined": {"source_width": 220, "target_width": 6, "n_pairs": 10},
}


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(
    ("solver", "penalty"), [("auto", "l1"), ("auto", "l12"), ("auto", None), ("paper", "l12")]
)
def test_every_form_gives_the_same_map_on_another_device(device, monkeypatch, shape, solver, penalty):
    monkeypatch.setattr(inversion, "PANEL_WIDTH", 4)
    problem = posed(standardised(synthetic(**SHAPES[shape])), penalty=penalty, ridge=0.1)
    settings = Settings(solver, tol=0, max_iter=4 if solver == "auto" else 1, n_blocks=2)
    expected, found = solve(problem, settings), solve(problem, replace(settings, device=device))
    assert type(found.mapping) is np.ndarray
    np.testing.assert_allclose(found.mapping, expected.mapping, atol=1e-7)
    assert found.objective == pytest.approx(expected.objective, rel=1e-8)


def test_all_three_precisions_run_on_another_device(device):
    problem, settings = posed(few_factors(), ridge=30.0), Settings(tol=2e-4)
    expected, found = solve(problem, settings), solve(problem, replace(settings, device=device))
    assert found.converged
    assert found.objective == pytest.approx(expected.objective, rel=1e-5)


def test_workers_keep_the_blocks_on_their_device_across_segments(client, monkeypatch):
    monkeypatch.setattr(inversion, "PANEL_WIDTH", 10)
    problem = posed(standardised(synthetic(source_width=30, target_width=20, n_pairs=20)), gamma=0.01)
    settings = Settings(tol=0, max_iter=28)
    found = solve(problem, replace(settings, n_blocks=2, device="strict"), executor=ClusterExecutor(client))
    np.testing.assert_allclose(found.mapping, solve(problem, settings).mapping, atol=1e-8)


def test_an_array_on_a_device_can_be_spilled_and_moved_to_another_worker(client, device):
    executor, rows = ClusterExecutor(client, device), np.arange(6.0).reshape(2, 3)
    executor.place(2)
    wait(held := executor.run(0, to_device, rows, device))

    def spill(dask_worker):
        while dask_worker.data.fast and dask_worker.data.evict() >= 0:
            pass
        return held_key in dask_worker.data.slow

    held_key = held.key
    assert any(client.run(spill).values())
    np.testing.assert_array_equal(executor.fetch([executor.run(1, to_numpy, held)])[0], rows)
