"""Times the small workload through each interface, at two replay sizes or over a long run, as a Markdown table."""

import argparse
import contextlib
import functools
import itertools
import os
import statistics
import tempfile
import time
import timeit
from collections.abc import Callable
from pathlib import Path

import gymnasium
import psutil

import tfq_policies as tfq  # isort: split

import tensorflow as tf
from tf_agents.agents.dqn.dqn_agent import DqnAgent
from tf_agents.replay_buffers.tf_uniform_replay_buffer import TFUniformReplayBuffer

from scripts.speed.peers import run_tf_agents
from scripts.speed.peers.meter import Measured, Meter
from scripts.speed.peers.report import figure, speed
from scripts.speed.peers.rows import ROWS
from tfq_policies.environments import registry
from tfq_policies.environments.sources import open_batch
from tfq_policies.training import builders
from tfq_policies.training.loops import Loop, loop_for

ROW = ROWS["small"]
SMALL = tfq.Config.load(ROW.workload_path)
HOSTED, COMPILED = "CartPole-v1", "xla/CartPole-v1"
CART_POLE = functools.partial(gymnasium.make, HOSTED, disable_env_checker=True)
WHOLE_STEP = "A whole step, with stock's driver, in one `tf.function`"


def through_train(env: object, config: tfq.Config, meter: Meter, **settings: object) -> None:
    def on_report(report) -> None:
        if report.updates:
            meter.tick(report.steps, report.updates)

    tfq.train(env, config, on_report=on_report, **settings)


def through_q_learner(make: Callable[[], gymnasium.Env], config: tfq.Config, meter: Meter) -> None:
    env = make()
    learner, ended = tfq.QLearner(config, env.observation_space, env.action_space), True
    for call in itertools.count():
        if ended:
            observation, info = env.reset(seed=call)
            action, _ = learner.start(observation, info.get("action_mask"))
        observation, reward, terminated, truncated, info = env.step(action)
        if ended := terminated or truncated:
            learner.end(reward, observation, not terminated, info.get("action_mask"))
        else:
            action, _ = learner.step(reward, observation, info.get("action_mask"))
        if call % 2048 == 0 and learner.updates:  # Asking waits for the updates under way.
            meter.tick(learner.steps, learner.updates)


def measured(way: Callable[..., None], windows: int = 5) -> float:
    """Returns the steps a second."""
    meter = Meter(0.5, windows)
    with contextlib.suppress(Measured):
        way(meter=meter)
    return speed([meter.result()])


def drop_in_calls(agent, replay, env, run_round) -> dict[str, Callable[[], object]]:
    experience = replay.get_next(SMALL.batch_size, 2)[0]
    return {
        "`agent.train`": functools.partial(agent.train, experience),
        "`tf.function(agent.train)`": functools.partial(tf.function(agent.train), experience),
        "`collect_policy.action`": functools.partial(agent.collect_policy.action, env.current_time_step()),
        "`replay.get_next`": functools.partial(replay.get_next, SMALL.batch_size, 2),
        WHOLE_STEP: functools.partial(run_round, tf.constant(1)),
        "The same without its update": functools.partial(run_round, tf.constant(0)),
    }


def compiled_step(agent: tfq.DqnAgent, replay: tfq.UniformReplayBuffer, jit_compile: bool) -> Callable[[], object]:
    """Returns the same whole step, with our driver on our CartPole."""
    env = registry.make(COMPILED).as_tf_environment(1, seed=0)
    driver = tfq.DynamicStepDriver(env, agent.collect_policy, [replay.add_batch])

    @tf.function(jit_compile=jit_compile)
    def run_round(update_count: tf.Tensor) -> None:
        driver.run()
        for _ in tf.range(update_count):
            agent.train(replay.get_next(SMALL.batch_size, num_steps=2)[0])

    return functools.partial(run_round.get_concrete_function(tf.TensorSpec([], tf.int32)), tf.constant(1))


def compare(name: str, *calls: Callable[[], object]) -> None:
    # Short turns give both sides the same share of the machine's drift.
    turns = [[timeit.timeit(call, number=20) / 20 for call in calls] for _ in range(15)]
    stock, ours = map(statistics.median, zip(*turns, strict=True))
    print(f"| {name} | {1e6 * stock:,.0f} | {1e6 * ours:,.0f} | {stock / ours:.1f}x |", flush=True)


def drop_in() -> None:
    parts = run_tf_agents.build(ROW, 0, tfq.DqnAgent, tfq.UniformReplayBuffer)
    stock, ours = drop_in_calls(*run_tf_agents.build(ROW, 0, DqnAgent, TFUniformReplayBuffer)), drop_in_calls(*parts)
    print("| µs a call | Stock agent and replay | Ours | Speed-up |\n|---|---|---|---|")
    for name in stock:
        compare(name, stock[name], ours[name])
    compare("A whole step, with our driver and environment too", stock[WHOLE_STEP], compiled_step(*parts[:2], False))
    compare("The same, with `jit_compile=True` on the function", stock[WHOLE_STEP], compiled_step(*parts[:2], True))


def interfaces() -> None:
    many = {"num_envs": 64, "steps_per_round": 64}
    everything = {"double": True, "dueling": True, "n_step": 3, "prioritized": True}
    endless = SMALL.replace(steps=10**9, report_steps=4096)
    hosted, compiled = (functools.partial(through_train, env, endless) for env in (HOSTED, COMPILED))
    ways: dict[str, Callable[..., None]] = {
        "`QLearner`": functools.partial(through_q_learner, CART_POLE, SMALL),
        "`train`, Gymnasium": hosted,
        "`train`, Gymnasium, 32 updates each 32 steps": functools.partial(
            hosted, steps_per_round=32, updates_per_round=32
        ),
        "`train`, compiled": compiled,
        "`train`, compiled, double, dueling, 3-step, prioritized": functools.partial(compiled, **everything),
        "`train`, 64 Gymnasium environments, an update each 64 steps": functools.partial(hosted, **many),
        "`train`, 64 compiled environments, an update each 64 steps": functools.partial(compiled, **many),
    }
    print("| Interface | Speed |\n|---|---|")
    for name, way in ways.items():
        print(f"| {name} | {figure('train', measured(way))} |", flush=True)


def full_loop(env: str, capacity: int, prioritized: bool) -> Loop:
    """Returns a loop whose replay has been filled."""
    config = SMALL.replace(replay_capacity=capacity, learning_starts=capacity, prioritized=prioritized)
    filling = open_batch(COMPILED, seed=0)
    learner = builders.learner(config, filling.observation_spec, filling.action_spec, 1)
    loop = loop_for(learner, filling)
    loop.run(capacity)
    return loop if env == COMPILED else loop_for(learner, open_batch(env, seed=0))


def microseconds_a_step(loop: Loop) -> float:
    steps, started = loop.run(0), time.perf_counter()
    loop.run(steps + 2_000)
    return (time.perf_counter() - started) / 2_000 * 1e6


def capacity() -> None:
    print("| µs a step, replay full | Capacity 10,000 | 1,000,000 | Ratio |\n|---|---|---|---|")
    for env, prioritized in itertools.product((HOSTED, COMPILED), (False, True)):
        loops = [full_loop(env, size, prioritized) for size in (10**4, 10**6)]
        turns = [[microseconds_a_step(loop) for loop in loops] for _ in range(11)]
        small, large = map(statistics.median, zip(*turns, strict=True))
        name = f"`{env}`, {'prioritized' if prioritized else 'uniform'}"
        print(f"| {name} | {small:.0f} | {large:.0f} | {large / small:.2f} |", flush=True)


def endurance(dumps: Path) -> None:
    print("| 500,000 steps, evaluated and saved every 25,000 | MB at 50,000 | At the end | Compiled in between |")
    print("|---|---|---|---|")
    for env in (HOSTED, COMPILED):
        marks = {}

        def mark(report, marks=marks) -> None:
            marks[report.steps] = (psutil.Process().memory_info().rss / 1e6, len(list(dumps.glob("*.before_opt*"))))

        periods = dict.fromkeys(["eval_steps", "checkpoint_steps", "report_steps"], 25_000)
        with tempfile.TemporaryDirectory() as folder:
            tfq.train(env, SMALL, Path(folder, "run"), on_report=mark, steps=500_000, prioritized=True, **periods)
        (early, compiled), (late, compiled_in_all) = marks[50_000], marks[500_000]
        if not compiled:
            raise SystemExit("XLA has dumped no module, so its compilations cannot be counted.")
        print(f"| `{env}` | {early:,.0f} | {late:,.0f} | {compiled_in_all - compiled} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["drop-in", "interfaces", "capacity", "endurance"])
    part = parser.parse_args().part
    if part == "drop-in":
        drop_in()
    elif part == "endurance":
        with tempfile.TemporaryDirectory() as dumps:
            os.environ["XLA_FLAGS"] = f"--xla_dump_to={dumps}"
            endurance(Path(dumps))
    else:
        tfq.use_one_thread()
        (interfaces if part == "interfaces" else capacity)()


if __name__ == "__main__":
    main()
