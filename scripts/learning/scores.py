"""Trains each task through the command line, prints a table of the scores, and draws the curves in --out.

    pip install '.[benchmark]'
    python -m scripts.learning.scores [TASK]...

A finished run in --out is kept, so delete it to train again.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import gymnasium
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

ROOT = Path(__file__).resolve().parents[2]
EPISODES = 100
# Episodes that no run has trained on, nor used to choose its best policy.
FRESH_SEED = 1_000_000


@dataclass(frozen=True)
class Task:
    """An environment, the length of its runs, and the return that they should reach."""

    env: str
    steps: int
    goal: str = ""
    seeds: int = 3


_MINATAR = "scripts.learning.minatar_ids:MinAtar"
TASKS = {
    "CartPole-v1": Task("CartPole-v1", 25_000, "500"),
    "Acrobot-v1": Task("Acrobot-v1", 100_000, "-70"),
    "MountainCar-v0": Task("MountainCar-v0", 120_000, "-100"),
    "LunarLander-v3": Task("LunarLander-v3", 100_000, "250"),
    "Pendulum-v1": Task("Pendulum-v1", 30_000),
    "MinAtar-Breakout": Task(f"{_MINATAR}/Breakout-v1", 1_000_000, "25", seeds=1),
    "MinAtar-SpaceInvaders": Task(f"{_MINATAR}/SpaceInvaders-v1", 1_000_000, "60", seeds=1),
}


def command(*words: object) -> str:
    variables = {**os.environ, "PYTHONPATH": str(ROOT), "TF_NUM_INTRAOP_THREADS": "1"}
    line = [sys.executable, "-m", "tfq_policies", *map(str, words)]
    return subprocess.run(line, env=variables, check=True, stdout=subprocess.PIPE, text=True).stdout


def run(name: str, seed: int, out: Path) -> dict:
    """Returns the export's score on fresh episodes, and the run's rows of metrics."""
    task, folder = TASKS[name], out / f"{name}-{seed}"
    scored = folder / "score.json"
    if not scored.exists():
        command("train", task.env, "--steps", task.steps, "--seed", seed, "--out", folder, "--resume")
        options = ["--env", task.env, "--episodes", EPISODES, "--seed", FRESH_SEED + seed, "--json"]
        scored.write_text(command("evaluate", folder, *options))
    score = statistics.fmean(json.loads(scored.read_text())["returns"])
    print(f"{name}, seed {seed}: {score:.1f}", file=sys.stderr)
    return {"score": score, "rows": list(map(json.loads, (folder / "metrics.jsonl").read_text().splitlines()))}


def random_score(task: Task) -> float:
    """Plays uniformly random actions."""
    env, returns = gymnasium.make(task.env), []
    env.action_space.seed(FRESH_SEED)
    for episode in range(EPISODES):
        env.reset(seed=FRESH_SEED + episode)
        total, ended = 0.0, False
        while not ended:
            _, reward, terminated, truncated, _ = env.step(env.action_space.sample())
            total, ended = total + float(reward), terminated or truncated
        returns.append(total)
    return statistics.fmean(returns)


def table_row(name: str, runs: list[dict]) -> str:
    task, scores = TASKS[name], [run["score"] for run in runs]

    def shown(score: float) -> str:
        return f"{score:.2f}" if abs(score) < 10 else f"{score:.1f}"

    cells = [
        name,
        f"{task.steps:,}",
        f"**{shown(statistics.median(scores))}**",
        ", ".join(map(shown, scores)),
        task.goal,
        shown(random_score(task)),
        f"{statistics.median(run['rows'][-1]['seconds'] for run in runs):.0f}",
    ]
    return f"| {' | '.join(cells)} |"


def draw(results: dict[str, list[dict]], path: Path) -> None:
    figure = Figure(figsize=(11, 5.5), layout="constrained")
    for axes, (name, runs) in zip(figure.subplots(2, 3).flat, results.items(), strict=True):
        for run in runs:
            points = [(row["steps"], row["eval_return"]) for row in run["rows"] if "eval_return" in row]
            axes.plot(*zip(*points, strict=True), linewidth=1)
        axes.set(title=name, xlabel="Environment steps", ylabel="Evaluation return")
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.grid(alpha=0.3)
    figure.savefig(path, dpi=90)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tasks", nargs="*", metavar="TASK", help=f"only score these, of {', '.join(TASKS)}")
    parser.add_argument("--out", type=Path, default=ROOT / "runs" / "scores")
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="runs at a time")
    options = parser.parse_args()
    if unknown := set(options.tasks) - set(TASKS):
        parser.error(f"unknown task {', '.join(unknown)}")
    with ThreadPoolExecutor(options.jobs) as pool:
        started = {
            name: [pool.submit(run, name, seed, options.out) for seed in range(TASKS[name].seeds)]
            for name in options.tasks or TASKS
        }
    results = {name: [future.result() for future in futures] for name, futures in started.items()}
    header = "| Task | Steps | Median | Each seed | Goal | Random play | Seconds |\n" + "|---" * 7 + "|"
    table = "\n".join([header, *(table_row(name, runs) for name, runs in results.items())])
    print(table)
    if not options.tasks:
        draw({name: runs for name, runs in results.items() if TASKS[name].goal}, options.out / "scores.png")


if __name__ == "__main__":
    main()
