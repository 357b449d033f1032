"""Two workers solve CartPole and end with equal weights, though one is killed on the way."""

import argparse
import time

from scripts.checks.role_processes import isolate, require, stage

SOLVED = 475


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--kill", type=int, choices=(0, 1), default=1, help="The worker to kill; 0 is the chief.")
    parser.add_argument("--seconds", type=float, default=900, help="The time limit.")
    options = parser.parse_args()
    isolate()
    settings = ("steps_per_round=16", "updates_per_round=4", "checkpoint_steps=2000", "eval_steps=2000")
    task = ("CartPole-v1", "--seed", options.seed, "--resume", "--set=stop_return=500", "--set=eval_episodes=30")
    task += tuple(f"--set={setting}" for setting in settings)
    with stage(options.seconds) as scene:
        workers = scene.start_workers(2, *task)
        scene.until(scene.checkpoint, *workers)
        workers.pop(options.kill).kill()
        killed_at = time.monotonic()
        (status,) = scene.finish(*workers)
        error = workers[0].line_with("Error: Lost a worker")
        require(status == 1 and error, f"the other worker ends {time.monotonic() - killed_at:.0f} s later: {error}")

        checkpoint = scene.checkpoint()
        kept = [row for row in scene.metrics() if row["steps"] < checkpoint]
        workers = scene.start_workers(2, *task)
        require(scene.finish(*workers) == [0, 0], "restarted, both finish")
        # A run that began again would write these rows anew, with other times.
        is_resumed = kept and scene.metrics()[: len(kept)] == kept and scene.steps() > checkpoint
        require(is_resumed, f"the run went on from its checkpoint at {checkpoint:,} steps")
        ends = [worker.line_with("with weights").partition("ended")[2] for worker in workers]
        require(ends[0] and ends[0] == ends[1], f"both ended{ends[0]}")
        mean = scene.evaluate()["mean"]
        require(mean >= SOLVED, f"the export's mean return over 100 episodes is {mean:.1f}")


if __name__ == "__main__":
    main()
