"""Trains Taxi-v4 with no flag but the seed, and plays each export from all 300 start states with TensorFlow alone."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

SEEDS = (0, 1, 2)
LEAST_RETURN = 7.9

# None in sys.modules makes an import fail.
sys.modules.update(dict.fromkeys(["tf_agents", "tensorflow_probability", "tfq_policies"]))


def mean_return(export: Path) -> float:
    """Raises at an illegal action."""
    import gymnasium
    import numpy as np
    import tensorflow as tf

    model = tf.saved_model.load(str(export))
    serve, env = model.signatures["serving_default"], gymnasium.make("Taxi-v4")
    inputs, taxi = serve.structured_input_signature[1], env.unwrapped
    starts, total = np.flatnonzero(taxi.initial_state_distrib), 0.0
    for state in starts:
        env.reset(seed=0)
        taxi.s, ended = state, False
        while not ended:
            given = {"observation": state, "action_mask": taxi.action_mask(state)}
            batch = {name: tf.constant(np.array([value]), inputs[name].dtype) for name, value in given.items()}
            action = int(serve(**batch)["action"][0])
            if not given["action_mask"][action]:
                raise SystemExit(f"Action {action} is illegal in state {state}.")
            state, reward, terminated, truncated, _ = env.step(action)
            total, ended = total + reward, terminated or truncated
    return total / len(starts)


def main() -> int:
    returns = []
    for seed in SEEDS:
        with tempfile.TemporaryDirectory() as folder:
            started = time.perf_counter()
            train = [sys.executable, "-m", "tfq_policies", "train", "Taxi-v4", "--seed", str(seed)]
            subprocess.run([*train, "--out", Path(folder, "run")], check=True, stdout=subprocess.DEVNULL)
            seconds = time.perf_counter() - started
            returns.append(mean_return(Path(folder, "run", "policy")))
        print(f"Seed {seed}: the command took {seconds:.1f} s, and its export averages {returns[-1]:.3f}.")
    return int(min(returns) < LEAST_RETURN)


if __name__ == "__main__":
    sys.exit(main())
