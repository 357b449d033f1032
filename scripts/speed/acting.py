"""Times one masked action from NumPy on a 64-wide network, and prints a Markdown table.

The contestants take turns, and each figure is the median of its rounds.
"""

import argparse
import statistics
import tempfile
import timeit
from collections.abc import Callable
from pathlib import Path

import numpy as np

import tfq_policies as tfq  # Selects Keras 2, so it comes before TF-Agents.

# isort: split
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter
from tf_agents.networks import q_network
from tf_agents.policies import epsilon_greedy_policy, py_tf_eager_policy, q_policy
from tf_agents.specs import BoundedTensorSpec
from tf_agents.trajectories import time_step

from tfq_policies.core.specs import split_mask
from tfq_policies.export.loading import load_policy
from tfq_policies.export.tflite import export_tflite

FEATURES = np.array([0.1, -0.2, 0.3, -0.4], np.float32)
MASK = np.array([1, 0, 1, 1, 0, 1], np.int8)
EPSILON = 0.1
SECONDS_A_TURN = 0.1


def contestants(folder: Path) -> dict[str, Callable[[], object]]:
    """Returns functions that each give one action from the same weights. The first is the baseline."""
    features_spec, action_spec = tf.TensorSpec(FEATURES.shape), BoundedTensorSpec([], tf.int32, 0, len(MASK) - 1)
    step_spec = time_step.time_step_spec(
        {"observation": features_spec, "action_mask": tf.TensorSpec(MASK.shape, tf.int8)}
    )
    network = q_network.QNetwork(features_spec, action_spec, fc_layer_params=(64, 64))
    arguments = (step_spec, action_spec, network, False, split_mask)
    stock_policy = epsilon_greedy_policy.EpsilonGreedyPolicy(q_policy.QPolicy(*arguments), EPSILON)
    stock = py_tf_eager_policy.PyTFEagerPolicy(stock_policy, use_tf_function=True)
    ours = tfq.CompiledPolicy(tfq.EpsilonGreedyPolicy(tfq.QPolicy(*arguments), EPSILON))

    tfq.export_policy(tfq.GreedyPolicy(tfq.QPolicy(*arguments)), folder / "policy")
    export_tflite(folder / "policy", folder / "policy.tflite")
    loaded = load_policy(folder / "policy")
    runner = Interpreter(str(folder / "policy.tflite")).get_signature_runner()

    def on_litert() -> object:
        return runner(observation=FEATURES[None], action_mask=MASK[None])["action"][0]

    step = time_step.restart({"observation": FEATURES, "action_mask": MASK})
    best = np.where(MASK, network(FEATURES[None])[0][0], -np.inf).argmax()
    if not best == loaded.action(step).action == on_litert():
        raise SystemExit("The exports disagree with the network.")
    return {
        "TF-Agents' `PyTFEagerPolicy(use_tf_function=True)`, epsilon-greedy": lambda: stock.action(step).action,
        "`CompiledPolicy`, epsilon-greedy": lambda: ours.action(step).action,
        "`load_policy`, greedy": lambda: loaded.action(step).action,
        "LiteRT signature runner, greedy": on_litert,
    }


def microseconds(function: Callable[[], object], calls: int) -> float:
    return timeit.timeit(function, number=calls) / calls * 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=21)
    rounds = parser.parse_args().rounds
    with tempfile.TemporaryDirectory() as folder:
        functions = contestants(Path(folder))
        calls = {}
        for name, function in functions.items():
            microseconds(function, 20)  # Compiles.
            calls[name] = max(1, int(SECONDS_A_TURN * 1e6 / microseconds(function, 20)))
        turns = [{name: microseconds(functions[name], calls[name]) for name in functions} for _ in range(rounds)]
    times = {name: statistics.median(turn[name] for turn in turns) for name in functions}
    baseline = next(iter(times.values()))
    print("| One masked action from NumPy | µs | Speed-up |\n|---|---|---|")
    for name, time in times.items():
        print(f"| {name} | {time:.1f} | {baseline / time:.1f}x |")


if __name__ == "__main__":
    main()
