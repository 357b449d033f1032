"""Actors train on two Ray nodes in network namespaces. One is cut off, and a client without the token is refused."""

import argparse
import os
import subprocess
import sys
from pathlib import Path

from scripts.checks.role_processes import Command, Stage, isolate, require, stage

HEAD, OTHER = "192.0.2.1", "192.0.2.2"
ADDRESS = f"{HEAD}:6379"
RAY = Path(sys.executable).with_name("ray")


def ip(words: str, *prefix: str) -> None:
    subprocess.run([*prefix, "ip", *words.split()], check=True)


def second_machine(scene: Stage) -> tuple[str, ...]:
    """Makes a network namespace with a cable to this one, and returns the words that run a command there."""
    holder = scene.launch("unshare", "-n", "sleep", "infinity")
    scene.until(lambda: os.readlink(f"/proc/{holder.pid}/ns/net") != os.readlink("/proc/self/ns/net"), holder)
    there = ("nsenter", f"--target={holder.pid}", "--net")
    ip(f"link add cable type veth peer name cable netns {holder.pid}")
    for host, prefix in ((HEAD, ()), (OTHER, there)):
        for words in ("link set lo up", f"address add {host}/24 dev cable", "link set cable up"):
            ip(words, *prefix)
    return there


def start_node(scene: Stage, host: str, *role: str, prefix: tuple[str, ...] = ()) -> Command:
    options = (f"--node-ip-address={host}", "--num-cpus=1", "--object-store-memory=100000000", "--block")
    node = scene.launch(*prefix, RAY, "start", *role, *options, PYTHONUNBUFFERED="1")
    scene.until(lambda: node.line_with("Ray runtime started"), node)
    return node


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=900, help="The time limit.")
    options = parser.parse_args()
    isolate()
    with stage(options.seconds) as scene:
        there = second_machine(scene)
        scene.finish(scene.launch(RAY, "get-auth-token", "--generate"))
        head = start_node(scene, HEAD, "--head", "--include-dashboard=false", "--disable-usage-stats")
        other = start_node(scene, OTHER, f"--address={ADDRESS}", prefix=there)
        task = ("train", "CartPole-v1", "--actors=2", f"--address={ADDRESS}", "--steps=1e7", "--set=eval_steps=0")
        task += ("--set=num_envs=1", "--set=report_steps=500", "--set=wrappers=['scripts.speed.waiting:Waiting']")

        for lacks, variables in (("no", {"HOME": str(scene.folder / "empty")}), ("a wrong", {"RAY_AUTH_TOKEN": "0"})):
            client = scene.start(*task, "--out", scene.folder / "refused", **variables)
            is_refused = scene.finish(client) == [1] and "token" in client.line_with("Error: Cannot join").lower()
            require(is_refused, f"a client with {lacks} token is refused")

        learner = scene.start(*task, "--out", scene.run)
        scene.until(lambda: scene.steps() >= 3_000 and head.actors() and other.actors(), learner)
        print("ok: each node has an actor")
        ip("link set cable down", *there)
        cut_at = scene.steps()
        scene.until(lambda: learner.line_with("dead"), learner)
        require(scene.steps() > cut_at + 1_000, f"with a node cut off, it trains from {cut_at:,} to {scene.steps():,}")

        other.kill()
        ip("link set cable up", *there)
        other = start_node(scene, OTHER, f"--address={ADDRESS}", prefix=there)
        scene.until(lambda: learner.line_with("was restarted"), learner)
        require(other.actors(), "its actor is restarted when a node joins")
        learner.terminate()
        require(scene.finish(learner) == [143] and scene.checkpoint(), "SIGTERM leaves a checkpoint")
        scene.until(lambda: not head.actors() and not other.actors(), head, other)
        print("ok: the actors have ended, and the cluster has not")


if __name__ == "__main__":
    main()
