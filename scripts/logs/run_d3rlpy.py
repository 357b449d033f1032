"""Fits d3rlpy's DiscreteCQL to one log, in an environment of its own, and saves its Q-values for some observations.

Usage: python run_d3rlpy.py LOG.npz OBSERVATIONS.npy ANSWER.npz UPDATES
"""

import sys
import time

import d3rlpy
import numpy as np
import torch


def main(log_path, observations_path, out_path, updates):
    torch.set_num_threads(1)
    d3rlpy.seed(0)
    started = time.process_time()
    log, asked = dict(np.load(log_path)), np.load(observations_path)
    seen, scaler, actions = (
        log["observations"],
        d3rlpy.preprocessing.StandardObservationScaler(),
        log["action_masks"].shape[1],
    )
    if seen.ndim == 1:  # It has no categories.
        codes = np.eye(asked.max() + 1, dtype=np.float32)
        seen, asked, scaler = codes[seen], codes[asked], None
    log["truncations"][-1] = not log["terminations"][-1]
    columns = (log[name] for name in ("actions", "rewards", "terminations", "truncations"))
    dataset = d3rlpy.dataset.MDPDataset(seen, *columns, action_size=actions)
    # Its defaults are for Atari: a target copied each 8,000 updates would hardly move in a run of this length.
    config = d3rlpy.algos.DiscreteCQLConfig(
        learning_rate=3e-4,
        batch_size=128,
        target_update_interval=200,
        observation_scaler=scaler,
        reward_scaler=d3rlpy.preprocessing.StandardRewardScaler(),
    )
    algorithm = config.create()
    quiet = {"logger_adapter": d3rlpy.logging.NoopAdapterFactory(), "show_progress": False}
    algorithm.fit(dataset, n_steps=int(updates), n_steps_per_epoch=int(updates), **quiet)
    q_values = [algorithm.predict_value(asked, np.full(len(asked), action)) for action in range(actions)]
    np.savez(out_path, q_values=np.stack(q_values, axis=1), seconds=time.process_time() - started)


if __name__ == "__main__":
    main(*sys.argv[1:])
