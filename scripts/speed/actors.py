"""Measures training with actors on CartPole. Each part takes a minute or two on two idle cores.

    python -m scripts.speed.actors speedup           8 actors against one process, where a step waits 5 ms
    python -m scripts.speed.actors costs             the CPU time that each role spends on a step
    python -m scripts.speed.actors rllib PYTHON      against RLlib's DQN; PYTHON has ray[rllib] and torch

Speeds are taken between two rows of metrics well after the start, so they leave out start-up and compilation.
"""

import argparse
import json
from pathlib import Path

import psutil

from scripts.checks.role_processes import Command, Stage, isolate, stage

ACTORS = 8
WAITING = ("--set=wrappers=['scripts.speed.waiting:Waiting']", "--set=eval_wrappers=[]")
# What peers/run_rllib.py does too.
COMMON_WORK = ("num_envs=1", "hidden=[128,128]", "batch_size=64", "steps_per_round=64", "updates_per_round=16")
COMMON_WORK += ("n_step=3", "td_lambda='off'", "novelty=0", "learning_starts=1000")


def train(scene: Stage, *options: object) -> Command:
    return scene.start("train", "CartPole-v1", "--out", scene.run, "--set=eval_steps=0", *options)


def steady_speed(scene: Stage, command: Command, first: int, last: int) -> float:
    scene.until(lambda: scene.steps() >= last, command)
    start, end = (next(row for row in scene.metrics() if row["steps"] >= steps) for steps in (first, last))
    return (end["steps"] - start["steps"]) / (end["seconds"] - start["seconds"])


def speedup(options: argparse.Namespace) -> None:
    task = (f"--steps={options.steps}", f"--seed={options.seed}", "--set=report_steps=1000")
    with stage(options.seconds) as scene:
        alone = steady_speed(scene, train(scene, *task, *WAITING), 2_000, 4_000)
    with stage(options.seconds) as scene:
        scene.finish(train(scene, *task))  # Waiting changes nothing that one process learns.
        print(f"One process: {alone:,.0f} steps a second, return {scene.evaluate()['mean']:.1f}")
    with stage(options.seconds) as scene:
        command = train(scene, *task, *WAITING, f"--actors={ACTORS}")
        speed = steady_speed(scene, command, options.steps // 3, options.steps - 1_000)
        scene.finish(command)
        mean = scene.evaluate()["mean"]
        print(f"{ACTORS} actors: {speed:,.0f} steps a second ({speed / alone:.1f}x), return {mean:.1f}")


def costs(options: argparse.Namespace) -> None:
    print("| Samples a step | Learner | Actor | Ray | Most steps a second | Actors at 5 ms a step |")
    print("|---|---|---|---|---|---|")
    for updates in (128, 32, 8):
        with stage(options.seconds) as scene:
            settings = ("num_envs=1", "batch_size=128", "steps_per_round=256", f"updates_per_round={updates}")
            settings += ("steps=1e7", "learning_starts=1000", "replay_capacity=100000", "report_steps=1000")
            command = train(scene, "--actors=1", *(f"--set={setting}" for setting in settings))
            (first, before), (last, after) = (cpu_seconds(scene, command, steps) for steps in (3_000, 18_000))
        learner, actor, rest = (1e6 * (b - a) / (last - first) for a, b in zip(before, after, strict=True))
        cells = (updates / 2, learner, actor, rest, 1e6 / learner, (actor + 5_000) / learner)
        print("|", " | ".join(f"{cell:,.0f}" for cell in cells), "|")


def cpu_seconds(scene: Stage, command: Command, steps: int) -> tuple[int, list[float]]:
    """Waits for `steps`. Returns the clock, and the CPU time of the learner, the actors and the rest of Ray."""
    scene.until(lambda: scene.steps() >= steps, command)
    actors = command.actors()
    roles = ([psutil.Process(command.pid)], actors, set(command.family()) - set(actors))
    return scene.steps(), [sum(sum(process.cpu_times()[:2]) for process in role) for role in roles]


def rllib(options: argparse.Namespace) -> None:
    with stage(options.seconds) as scene:
        settings = (f"--set={setting}" for setting in (*COMMON_WORK, "steps=1e6", "report_steps=1000"))
        ours = steady_speed(scene, train(scene, f"--actors={ACTORS}", *WAITING, *settings), 10_000, 25_000)
    with stage(options.seconds) as scene:
        peer = scene.launch(options.python, "-m", "scripts.speed.peers.run_rllib", ACTORS, PYTHONPATH=str(Path.cwd()))
        scene.until(lambda: peer.line_with('"rates"'), peer)
        result = json.loads(peer.line_with('"rates"'))
    theirs = max(result["rates"])
    print(f"Ours: {ours:,.0f} steps a second, with 0.25 updates a step")
    print(f"RLlib: {theirs:,.0f} steps a second, with {result['updates_per_step']:.2f} ({ours / theirs:.1f}x)")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=("speedup", "costs", "rllib"))
    parser.add_argument("python", nargs="?")
    parser.add_argument("--steps", type=int, default=40_000, help="The length of the runs that `speedup` scores.")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--seconds", type=float, default=600, help="The time limit of each run.")
    options = parser.parse_args()
    if options.part == "rllib" and not options.python:
        parser.error("rllib needs the path of a Python that has ray[rllib] and torch")
    isolate()
    {"speedup": speedup, "costs": costs, "rllib": rllib}[options.part](options)


if __name__ == "__main__":
    main()
