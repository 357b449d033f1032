"""Trains on the structured tasks, and prints each score beside a scripted and a random player's, as Markdown.

A score is the mean return of the best policy over episodes that its training never saw.
"""

import argparse
import dataclasses
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure

import tfq_policies as tfq  # Selects Keras 2, so it comes before TF-Agents.

# isort: split
import tensorflow as tf
from tf_agents.policies import py_policy
from tf_agents.specs import BoundedTensorSpec
from tf_agents.trajectories import PolicyStep, time_step_spec

from tfq_policies.core import randomness, specs
from tfq_policies.environments.tensor.beacon import Beacon, BeaconAlternatives

EPISODES = 100
EVALUATION_SEED = 1_000_000


class Sliders(tfq.TensorEnvironment):
    """Ten sliders, each moved by -5 to 5 and then jolted. The one reward is the share that a move leaves at 0."""

    COUNT, END, REACH = 10, 10, 5
    observation_spec = BoundedTensorSpec([COUNT], tf.int32, -END, END, specs.Kind.CATEGORICAL.label("observation"))
    action_spec = BoundedTensorSpec([COUNT], tf.int32, -REACH, REACH)
    max_episode_steps = 20

    def reset(self, batch_size: int, seed: tf.Tensor) -> tf.Tensor:
        return randomness.integers([batch_size, self.COUNT], seed, 2 * self.END + 1) - self.END

    def step(self, state: tf.Tensor, action: tf.Tensor, seed: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        moved = state + action
        jolt = randomness.integers(tf.shape(state), seed, 2 * self.REACH + 1) - self.REACH
        reward = tf.reduce_mean(tf.cast(tf.equal(moved, 0), tf.float32), axis=1)
        return tf.clip_by_value(moved + jolt, -self.END, self.END), reward, tf.zeros_like(reward, tf.bool)

    def scripted_action(self, observation: tf.Tensor) -> tf.Tensor:
        return tf.clip_by_value(-observation, -self.REACH, self.REACH)


class Scripted(py_policy.PyPolicy):
    """Plays a task's `scripted_action`."""

    def __init__(self, task: Any) -> None:
        super().__init__(time_step_spec(task.observation_spec), task.action_spec)
        self._act = tf.function(task.scripted_action, autograph=False)

    def _action(self, time_step: Any, policy_state: Any) -> PolicyStep:
        return PolicyStep(self._act(tf.nest.map_structure(lambda leaf: leaf[None], time_step.observation)))


@dataclasses.dataclass(frozen=True)
class Task:
    make: Callable[[], Any]
    config: tfq.Config


TASKS = {
    "beacon": Task(Beacon, tfq.Config.for_task("xla/Beacon-v0")),
    "beacon_alternatives": Task(BeaconAlternatives, tfq.Config.for_task("xla/BeaconAlternatives-v0")),
    "sliders": Task(
        Sliders,
        tfq.Config(
            steps=400_000,
            num_envs=16,
            steps_per_round=16,
            hidden=(256,),
            learning_rate=(1e-3, 1e-4, 400_000),
            epsilon=0.7,
            gamma=0.5,
            n_step=1,
            reward_scale=10.0,
            loss="squared",
            eval_steps=50_000,
        ),
    ),
    "pendulum": Task(lambda: "Pendulum-v1", tfq.Config(steps=30_000, action_bins=11, eval_steps=5_000)),
}


def score(policy: Any, env: Any) -> float:
    return tfq.evaluate(policy, env, EPISODES, EVALUATION_SEED).mean


def draw_maps(policy: Any, path: Path) -> None:
    """Draws the screen and the greedy function's Q-map, before and after the unit is selected."""
    env = Beacon().as_tf_environment(seed=EVALUATION_SEED)
    step, figure = env.reset(), Figure(figsize=(12, 2.9), layout="constrained")
    for screen, values in figure.subplots(1, 4).reshape(2, 2):
        value, _ = policy.action_value(step)
        action, layers = value.greedy_actions, step.observation["observation"]["screen"]
        colours = ListedColormap(["whitesmoke", "tab:green", "tab:blue", "tab:red"])
        screen.imshow(layers["owner"][0], cmap=colours, vmin=0, vmax=3)
        screen.set_title("Unit selected" if np.any(layers["selected"]) else "Nothing selected")
        figure.colorbar(values.imshow(value.q_values["screen"][0]))
        values.plot(*action["screen"][0].numpy(), "r+")
        values.set_title(f"Q-map of {('no-op', 'select', 'move')[int(action['function'][0])]}")
        step = env.step(action)
    figure.savefig(path, dpi=80)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--picture", type=Path, help="Where to draw the beacon's Q-maps, from the first seed.")
    arguments = parser.parse_args()
    print("| Task | Seed | Steps | Return | Scripted | Random | Seconds | CPU seconds |\n" + "|---" * 8 + "|")
    for name in arguments.tasks:
        env, baselines = TASKS[name].make(), ""
        for seed in arguments.seeds:
            wall, cpu = time.perf_counter(), time.process_time()
            result = tfq.train(env, TASKS[name].config, seed=seed)
            times = f"{time.perf_counter() - wall:.0f} | {time.process_time() - cpu:.0f}"
            if not baselines:
                scripted = f"{score(Scripted(env), env):.2f}" if hasattr(env, "scripted_action") else ""
                baselines = f"{scripted} | {score(tfq.EpsilonGreedyPolicy(result.policy, 1.0), env):.2f}"
                if name == "beacon" and arguments.picture:
                    draw_maps(result.policy, arguments.picture)
            own = score(result.policy, env)
            print(f"| {name} | {seed} | {result.steps:,} | {own:.2f} | {baselines} | {times} |", flush=True)


if __name__ == "__main__":
    main()
