"""RLlib's DQN on the work of `scripts.speed.actors rllib`, which starts it. The argument is the number of actors."""

import contextlib
import json
import os
import sys

os.environ |= {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "OMP_NUM_THREADS": "1"}  # The first keeps Ray on loopback.

import gymnasium
import ray
from ray import tune
from ray.rllib.algorithms.dqn import DQNConfig

from scripts.speed.peers.meter import Measured, Meter
from scripts.speed.waiting import Waiting

BATCH_SIZE, STEPS_PER_UPDATE = 64, 4


def main(actors: int) -> None:
    ray.init("local", num_cpus=actors + 1, include_dashboard=False)
    tune.register_env("waiting", lambda _: Waiting(gymnasium.make("CartPole-v1")))
    algorithm = (
        DQNConfig()
        .environment("waiting")
        .env_runners(num_env_runners=actors, rollout_fragment_length=64)
        .rl_module(model_config={"fcnet_hiddens": [128], "head_fcnet_hiddens": [128]})
        .training(
            train_batch_size_per_learner=BATCH_SIZE,
            training_intensity=BATCH_SIZE / STEPS_PER_UPDATE,
            n_step=3,
            num_steps_sampled_before_learning_starts=1_000,
            replay_buffer_config={"type": "EpisodeReplayBuffer", "capacity": 100_000},
        )
        .reporting(min_time_s_per_iteration=0, min_sample_timesteps_per_iteration=1)
        .build_algo()
    )
    meter = Meter(window_seconds=8, windows=2)
    with contextlib.suppress(Measured):
        while True:
            result = algorithm.train()
            learned = result.get("learners", {}).get("__all_modules__", {})
            if trained := learned.get("num_module_steps_trained_lifetime"):
                meter.tick(int(result["num_env_steps_sampled_lifetime"]), int(trained) // BATCH_SIZE)
    print(json.dumps(meter.result()), flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]))
