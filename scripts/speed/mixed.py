"""Times structured heads with and without XLA, and prints Markdown tables.

The mixed network has StarCraft II's sizes: its layers at 64x64, its 573 functions and their arguments. It needs no
pysc2. The contestants take turns, and each figure is the median of its rounds.
"""

import argparse
import statistics
import time
import timeit
from collections.abc import Callable
from typing import Any

import numpy as np

import tfq_policies as tfq  # Selects Keras 2, so it comes before TF-Agents.

# isort: split
import tensorflow as tf
from tf_agents.specs import BoundedTensorSpec
from tf_agents.trajectories import StepType, TimeStep, Trajectory

from tfq_policies.core.specs import Nest
from tfq_policies.training import builders
from tfq_policies.training.host_step import HostStep
from tfq_policies.training.learner import Learner

BATCH = 32
AVAILABLE = 20
SECONDS_A_TURN = 0.3
PATHS = (True, False, "auto")
# The values of each categorical layer, then the numbers of 8-bit and of 16-bit scalar layers.
LAYERS = {"screen": ([2] * 10 + [4, 5, 17, 17, 291, 1963], 8, 3), "minimap": ([2] * 6 + [4, 5, 17, 1963], 1, 0)}
VALUES = {
    **{"queued": 2, "control_group_act": 5, "control_group_id": 10, "select_point_act": 4, "select_add": 2},
    **{"select_unit_act": 4, "select_unit_id": 500, "select_worker": 4, "build_queue_id": 10, "unload_id": 500},
}
FUNCTIONS_TAKING = {
    **{"": 23, "queued": 336, "queued screen": 169, "queued minimap": 35, "select_add": 2, "minimap": 1},
    **{"select_point_act screen": 1, "select_add screen screen2": 1, "control_group_act control_group_id": 1},
    **{"select_unit_act select_unit_id": 1, "select_worker": 1, "unload_id": 1, "build_queue_id": 1},
}

Timed = Callable[[], object]


def starcraft_sizes(side: int) -> tuple[Nest, tfq.FunctionTable]:
    """Returns the observation spec and the table."""
    shape = (side, side)
    arguments = [names.split() for names, count in FUNCTIONS_TAKING.items() for _ in range(count)]
    spec = {"player": tf.TensorSpec([11], tf.int32), "available_actions": tf.TensorSpec([len(arguments)], tf.bool)}
    for surface, (counts, narrow, wide) in LAYERS.items():
        layers = [BoundedTensorSpec(shape, tf.uint8 if count < 256 else tf.int16, 0, count - 1) for count in counts]
        scalars = [tf.TensorSpec(shape, dtype, "layer/numeric") for dtype in [tf.uint8] * narrow + [tf.int16] * wide]
        spec[surface] = {f"layer_{position}": layer for position, layer in enumerate(layers + scalars)}
    spatial = dict.fromkeys(["screen", "minimap", "screen2"], shape)
    return spec, tfq.FunctionTable(spatial, {"function": len(arguments), **VALUES}, arguments)


def random_values(spec: Nest, *outer: int) -> Nest:
    rng = np.random.default_rng(0)

    def draw(leaf: tf.TensorSpec) -> np.ndarray:
        shape = (*outer, *leaf.shape)
        if leaf.dtype == tf.bool:
            return rng.permuted(np.broadcast_to(np.arange(shape[-1]) < AVAILABLE, shape), axis=-1)
        return rng.integers(0, getattr(leaf, "maximum", 100), shape, endpoint=True).astype(leaf.dtype.as_numpy_dtype)

    return tf.nest.map_structure(draw, spec)


def time_step(spec: Nest, *outer: int) -> TimeStep:
    ones = np.ones(outer, np.float32)
    return TimeStep(np.full(outer, StepType.MID), ones, ones, random_values(spec, *outer))


def learner_for(observation_spec: Nest, action_spec: Nest, **settings: Any) -> Learner:
    config = tfq.Config(batch_size=BATCH, n_step=1, steps_per_round=1, learning_starts=0, replay_capacity=256)
    return builders.learner(config.replace(**settings), observation_spec, action_spec, 1)


def training_step(learner: Learner) -> Timed:
    """Stores a frame, samples, updates and acts, as `train` does."""
    tick, step = (
        HostStep(learner.collector, learner.updater, learner.config.xla),
        tf.nest.flatten(time_step(learner.policy.time_step_spec.observation, 1)),
    )
    while not learner.updater.agent.update_count:
        tick(step)
    return lambda: tick(step)


def mixed_jobs(alternatives: bool, side: int, xla: bool | str) -> dict[str, Timed]:
    spec, table = starcraft_sizes(side)
    action_spec = table.flat_action_spec() if alternatives else table.action_spec()
    learner = learner_for(spec, action_spec, xla=xla, network=tfq.MixedQNetwork, network_args={"function_table": table})
    policy, step = tfq.CompiledPolicy(learner.updater.agent.collect_policy), time_step(spec, 1)
    kinds, rewards, discounts, observations = time_step(spec, BATCH, 2)
    window = Trajectory(kinds, observations, random_values(action_spec, BATCH, 2), (), kinds, rewards, discounts)
    window, update = (
        tf.nest.map_structure(tf.constant, window),
        tf.function(learner.updater.agent.train, autograph=False),
    )
    return {
        "act": lambda: policy.action(step),
        f"`agent.train`, batch {BATCH}": lambda: update(window).loss.numpy(),
        "a step of `train`, with one update": training_step(learner),
    }


def milliseconds(functions: list[Timed], rounds: int, timer: Callable[[], float]) -> list[float]:
    def each(function: Timed, calls: int) -> float:
        return timeit.timeit(function, number=calls, timer=timer) / calls

    for function in functions:
        function()  # Compiles.
    calls = [max(1, int(SECONDS_A_TURN / each(function, 2))) for function in functions]
    turns = [list(map(each, functions, calls, strict=True)) for _ in range(rounds)]
    return [1e3 * statistics.median(times) for times in zip(*turns, strict=True)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parts = ["calls", "alternatives", "branching"]
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--side", type=int, default=64, help="Of the screen and the minimap.")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--cpu-time", action="store_true", help="Count CPU time, for a busy machine.")
    arguments = parser.parse_args()

    def report(name: str, *paths: Timed) -> None:
        timer = time.process_time if arguments.cpu_time else time.perf_counter
        times = milliseconds(list(paths), arguments.rounds, timer)
        print(f"| {name} | {' | '.join(f'{figure:.3g}' for figure in times)} |", flush=True)

    print("| What | With XLA, ms | Without, ms | By default, ms |\n|---|---|---|---|")
    for part in (part for part in parts[:2] if part in arguments.parts):
        jobs = [mixed_jobs(part == "alternatives", arguments.side, xla) for xla in PATHS]
        for name in jobs[0]:
            report(f"{part.capitalize()}: {name}", *(job[name] for job in jobs))
    for heads in [1, 10, 100] if "branching" in arguments.parts else []:
        task = (tf.TensorSpec([10]), BoundedTensorSpec([heads], tf.int32, 0, 10))
        steps = (training_step(learner_for(*task, xla=xla)) for xla in PATHS)
        report(f"Branching, {heads} x 11 values: a step of `train`, with one update", *steps)


if __name__ == "__main__":
    main()
