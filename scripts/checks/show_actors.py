"""Two actors and a learner solve Taxi, though first an actor and then the learner is killed on the way."""

import argparse

from scripts.checks.role_processes import is_alive, isolate, require, stage

SOLVED = 7.8


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--seconds", type=float, default=900, help="The time limit.")
    options = parser.parse_args()
    isolate()
    with stage(options.seconds) as scene:
        task = ("train", "Taxi-v4", "--actors=2", "--seed", options.seed, "--out", scene.run, "--resume")
        learner = scene.start(*task, "--set=checkpoint_steps=10000")
        scene.until(lambda: scene.steps() >= 2_000, learner)
        learner.actors()[0].kill()
        scene.until(lambda: learner.line_with("was restarted"), learner)
        require(len(learner.actors()) == 2, f"the killed actor is back by {scene.steps():,} steps")

        scene.until(scene.checkpoint, learner)
        family = learner.family()
        learner.kill()
        scene.until(lambda: not any(map(is_alive, family)))
        print(f"ok: the killed learner's {len(family)} processes have all ended")

        checkpoint = scene.checkpoint()
        kept = [row for row in scene.metrics() if row["steps"] < checkpoint]
        require(scene.finish(scene.start(*task)) == [0], "restarted, it finishes")
        # A run that began again would write these rows anew, with other times.
        require(scene.metrics()[: len(kept)] == kept, f"it went on from its checkpoint at {checkpoint:,} steps")
        mean = scene.evaluate(3_000)["mean"]
        require(mean >= SOLVED, f"the export's mean return over 3,000 episodes is {mean:.2f}")


if __name__ == "__main__":
    main()
