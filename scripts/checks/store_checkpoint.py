"""Writes the small run in tests/training/stored that holds a checkpoint of the present format version.

    python -m scripts.checks.store_checkpoint

A change to the variables that a checkpoint holds makes the stored one fail its test. Before a version has been
released, run this again. After that, raise `FORMAT_VERSION` first, so that the released version's run stays.
"""

import json
import shutil
import tempfile
from pathlib import Path

import tfq_policies as tfq
from tfq_policies.runs.run_folder import FORMAT_VERSION

STORED = Path(__file__).parents[2] / "tests/training/stored" / f"v{FORMAT_VERSION}"
OBSERVATION = [[0.1, -0.2, 0.05, 0.3]]
CONFIG = tfq.Config(
    steps=80,
    hidden=(4,),
    dueling=True,
    batch_size=4,
    steps_per_round=2,
    updates_per_round=1,
    learning_rate=0.02,
    learning_starts=20,
    target_update_steps=14,
    replay_capacity=50,
    prioritized=True,
    eval_steps=40,
    eval_episodes=2,
    checkpoint_steps=0,
    report_steps=20,
)


def main() -> None:
    import tensorflow as tf

    with tempfile.TemporaryDirectory() as run:
        result = tfq.train("xla/CartPole-v1", CONFIG, run)
        serve = tf.saved_model.load(f"{run}/policy").signatures["serving_default"]
        q_values = serve(observation=tf.constant(OBSERVATION))["q_values"].numpy().tolist()
        shutil.rmtree(STORED, ignore_errors=True)
        shutil.copytree(run, STORED, ignore=shutil.ignore_patterns("policy", "tensorboard", ".lock"))
    expected = {"best_return": result.best_return, "observation": OBSERVATION, "q_values": q_values}
    (STORED / "expected.json").write_text(json.dumps(expected) + "\n")
    print(f"Wrote {STORED}")


if __name__ == "__main__":
    main()
