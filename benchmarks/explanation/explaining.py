"""LEG saliency, soft tree training, and the live page."""

import gc
import itertools
import time
import tracemalloc
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from captum.attr import KernelShap
from starlette.testclient import TestClient

import cavok
from benchmarks.timing import Row, create_workload, measure_rates
from cavok.decision import sample_decisions
from cavok.env.features import Factors
from cavok.evaluation.episodes import run_episodes
from cavok.networks import NetworkPolicy
from explainers.report.live import create_live_app
from explainers.saliency import leg
from explainers.saliency.survey import compute_mean_fractions
from explainers.soft_tree.fitting import BATCH_SIZE, TreeFitter, TreeOptions
from explainers.soft_tree.nodes import Inputs
from explainers.soft_tree.resolution import get_explaining_tree

_SAMPLE_COUNT = 1000


def _measure_leg(name: str, policy: cavok.Policy, decision_factors: list[Factors]) -> Iterator[Row]:
    factor_iterator = itertools.cycle(decision_factors)
    first_factors = decision_factors[0]
    observations = first_factors.observe(np.tile(first_factors.values, (_SAMPLE_COUNT, 1)))
    inputs = torch.from_numpy(observations.astype(np.float32))
    kernel_shap = KernelShap(lambda batch: policy.module(batch).softmax(1))
    shap_options = {"target": 0, "n_samples": _SAMPLE_COUNT, "perturbations_per_eval": _SAMPLE_COUNT}
    with torch.no_grad():
        leg_rate, forward_rate, captum_rate = measure_rates(
            create_workload(lambda: leg(policy, next(factor_iterator), samples=_SAMPLE_COUNT)),
            create_workload(lambda: policy.module(inputs)),
            create_workload(lambda: kernel_shap.attribute(inputs[:1], **shap_options)),
        )
    yield Row(f"LEG, {name}", leg_rate, "decisions/s", "bare forward passes", forward_rate)
    yield Row(f"LEG, {name}", leg_rate, "decisions/s", "Captum's KernelShap", captum_rate)


def _measure_saliency() -> Iterator[Row]:
    mlp_policy = NetworkPolicy({"type": "mlp", "hidden": [256, 256]}, [3], 40)
    random_factors = Factors.from_observation(np.random.default_rng(0).normal(size=40))
    yield from _measure_leg("40-256-256-3", mlp_policy, [random_factors])
    for name in ("sector-b-d2mav-nc", "sector-b"):
        policy = cavok.load_policy(name)
        decision_factors = [decision.factors for decision in sample_decisions(policy)]
        yield from _measure_leg(f"{name}, through the kernel", policy, decision_factors)
    for count in (100, 10_000):
        tracemalloc.start()
        compute_mean_fractions(
            leg(policy, factors) for factors in itertools.islice(itertools.cycle(decision_factors), count)
        )
        _, peak_bytes = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        yield Row(f"LEG, peak memory over {count:,} decisions", peak_bytes / 1e6, "MB")


def _measure_tree_training() -> Iterator[Row]:
    observations = np.random.default_rng(0).normal(size=(100_000, 40)).astype(np.float32)
    actions = observations[:, :3].argmax(1)
    options = TreeOptions(depth=7, aim="match", terms=None)
    fitter = TreeFitter(Inputs.create_generic(40, [3]), options)
    [rate] = measure_rates(create_workload(lambda: fitter.fit(observations, actions), options.updates * BATCH_SIZE))
    yield Row("Soft tree training: depth 7, 40 features, batches of 1,280, normalised", rate, "samples/s")


def _measure_latencies() -> Iterator[Row]:
    policy = cavok.load_policy("sector-b", entry_gaps=[20])
    episode_steps = run_episodes(policy, policy.task, 1, 0)
    step_index = next(step.step_index for step in episode_steps if step.step.active.sum() >= 28)
    app = create_live_app("", policy, get_explaining_tree(policy))
    gc.freeze()  # As `cavok watch` does.
    client = TestClient(app, f"http://127.0.0.1{app.state.api_path}/")

    def measure_request(path: str) -> tuple[Any, float]:
        start_time = time.process_time()
        response = client.get(path).raise_for_status()
        return response, 1000 * (time.process_time() - start_time)

    measure_request(f"frame/0/{step_index + 1}")
    frame, frame_ms = measure_request(f"frame/0/{step_index}")
    details_ms = []
    figures_ms = []
    for agent_id in frame.json()["agents"]:
        details, duration_ms = measure_request(f"details/0/{step_index}/{agent_id}")
        details_ms.append(duration_ms)
        figure_names = details.json()["figure_names"]
        name = figure_names[int(agent_id) % len(figure_names)]
        figures_ms.append(measure_request(f"figure/0/{step_index}/{agent_id}/{name}")[1])
    yield Row("A step of the live page: the map and 28 advisories", frame_ms, "ms")
    yield Row("A click on the live page: counterfactual, saliency and tree, slowest aircraft", max(details_ms), "ms")
    yield Row("One of its figures, median", float(np.median(figures_ms)), "ms")


def run_benchmark() -> Iterator[Row]:
    """Yield the rates of LEG and tree training, and the latencies of the live page."""
    yield from _measure_saliency()
    yield from _measure_tree_training()
    yield from _measure_latencies()
