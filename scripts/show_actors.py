"""Two actors and a learner solve masked Taxi, though an actor and then the server are killed on the way."""

import argparse
import time

from role_processes import Command, Stage, isolate, require, stage

from tfq_policies.distributed import addresses

# The best policy averages about 7.9, and one failed episode in a hundred costs about 2.
SOLVED = 7.0
# Far more than the actors can be ahead of the learner.
PROGRESS = 2_000


def start_roles(scene: Stage, task: tuple[str, ...]) -> tuple[Command, Command, list[Command]]:
    port = addresses.free_port()
    task_at_server = (*task, "--server", f"{addresses.LOOPBACK}:{port}")
    server = scene.start("serve", *task, "--port", port)
    learner = scene.start("train", *task_at_server, "--out", scene.run, "--resume")
    return server, learner, [scene.start("act", *task_at_server, "--actors", 2, "--index", index) for index in (0, 1)]


def train_on(scene: Stage, claim: str, *needed: Command) -> None:
    before = scene.steps()
    scene.until(lambda: scene.steps() >= before + PROGRESS, *needed)
    print(f"ok: {claim}, from {before:,} to {scene.steps():,} steps", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--seconds", type=float, default=900, help="The time limit.")
    options = parser.parse_args()
    isolate()
    task = ("Taxi-v4", f"--set=seed={options.seed}", "--set=steps=100000", "--set=stop_return=7.5")
    task += ("--set=eval_steps=5000", "--set=eval_episodes=300")
    with stage(options.seconds) as scene:
        server, learner, actors = start_roles(scene, task)
        scene.until(lambda: all(actor.line_with("joined") for actor in actors), server, learner, *actors)
        train_on(scene, "two actors feed the learner", server, learner, *actors)

        actors[0].kill()
        train_on(scene, "with actor 0 killed, training goes on", server, learner, actors[1])
        actors[0] = scene.start(*actors[0].args[4:])
        scene.until(lambda: actors[0].line_with("joined"), server, learner, *actors)
        actors[1].kill()
        train_on(scene, "restarted, actor 0 feeds the learner alone", server, learner, actors[0])

        server.kill()
        killed_at = time.monotonic()
        for name, command in (("learner", learner), ("actor", actors[0])):
            status, error = scene.finish(command), command.line_with("Error: Lost the Reverb server")
            require(status == [1] and error, f"the {name} ends within {time.monotonic() - killed_at:.0f} s: {error}")
        require(scene.checkpoint() >= scene.steps(), f"the learner wrote a checkpoint at {scene.checkpoint():,} steps")

        server, learner, actors = start_roles(scene, task)
        statuses = scene.finish(learner, *actors)
        require(statuses == [0, 0, 0], f"resumed on a new server, learner and actors finish at {scene.steps():,} steps")
        mean = scene.evaluate()["mean"]
        require(mean >= SOLVED, f"the export's mean return over 100 episodes is {mean:.2f}")


if __name__ == "__main__":
    main()
