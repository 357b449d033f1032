"""Prints the CPU time that each process of a run spends on one of the run's environment steps.

Each is the process's user and system time, in all its threads, between two rows of metrics well after the
start, so it leaves out compilation. Evaluation and checkpoints are off.
"""

import argparse
import importlib.util

import psutil
from role_processes import Command, Stage, isolate, stage

from tfq_policies.config import Config
from tfq_policies.distributed import addresses

ENDLESS = ("--set=steps=1000000000", "--set=eval_steps=0", "--set=checkpoint_steps=0")
BATCH_SIZE = 64


def microseconds_a_step(scene: Stage, commands: list[Command], steps: int) -> list[float]:
    def reading(at: int) -> tuple[int, list[float]]:
        scene.until(lambda: scene.steps() >= at, *commands)
        return scene.steps(), [sum(psutil.Process(command.pid).cpu_times()[:2]) for command in commands]

    first, before = reading(Config().learning_starts + 2_000)
    last, after = reading(first + steps)
    return [1e6 * (end - start) / (last - first) for start, end in zip(before, after, strict=True)]


def alone(task: tuple[str, ...], steps: int, seconds: float) -> float:
    with stage(seconds) as scene:
        return microseconds_a_step(scene, [scene.start("train", *task, "--out", scene.run)], max(steps, 40_000))[0]


def workers(task: tuple[str, ...], steps: int, seconds: float) -> list[float]:
    with stage(seconds) as scene:
        return microseconds_a_step(scene, scene.start_workers(2, *task), steps)


def actors(task: tuple[str, ...], steps: int, seconds: float) -> list[float]:
    """Returns the cost of the learner, of the server, and of the one actor that takes every step."""
    port = addresses.free_port()
    at_server = (*task, "--server", f"{addresses.LOOPBACK}:{port}")
    with stage(seconds) as scene:
        roles = (("train", *at_server, "--out", scene.run), ("serve", *task, "--port", port), ("act", *at_server))
        return microseconds_a_step(scene, [scene.start(*role) for role in roles], steps)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("env", nargs="?", default="Taxi-v4")
    parser.add_argument("--samples", type=int, nargs="+", default=[32, 8, 1], help="Rows replayed for each step.")
    parser.add_argument("--updates", type=int, default=1_000, help="About how many updates to time.")
    parser.add_argument("--seconds", type=float, default=600, help="The time limit of each run.")
    options = parser.parse_args()
    isolate()
    has_reverb = importlib.util.find_spec("reverb") is not None
    print(
        "| Samples a step | One process | Each of two workers | Learner | Server | Actor | Actors a learner absorbs |"
    )
    print("|---|---|---|---|---|---|---|")
    for samples in options.samples:
        round_steps = BATCH_SIZE // samples
        settings = (f"batch_size={BATCH_SIZE}", f"steps_per_round={round_steps}", "updates_per_round=1")
        task = (options.env, *ENDLESS, "--set=prioritized=true", *(f"--set={setting}" for setting in settings))
        run = (task, options.updates * round_steps, options.seconds)
        cells = [f"{cost:,.0f}" for cost in (alone(*run), max(workers(*run)))]
        if has_reverb:
            learner, server, actor = actors(*run)
            cells += [f"{learner:,.0f}", f"{server:,.0f}", f"{actor:,.0f}", f"{actor / learner:.1f}"]
        print("|", " | ".join([str(samples), *cells]), "|", flush=True)


if __name__ == "__main__":
    main()
