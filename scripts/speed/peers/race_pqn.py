"""Races PQN (Gallici et al., 2024) on gymnax's Breakout: `python -m scripts.speed.peers.race_pqn pqn RACE SEED`.

It runs the authors' code, from a checkout of github.com/mttga/purejaxql on `PYTHONPATH`, with their settings for
MinAtar, for a million steps and without their evaluations. It prints what `race_sb3` does.
"""

import json
import sys
import tempfile
from pathlib import Path

import gymnax
import jax
import jax.numpy as jnp
import yaml
from gymnax.wrappers import LegacyStepAPIWrapper, purerl
from purejaxql import pqn_minatar
from purejaxql.utils.save_load import save_params

from scripts.speed.peers.races import FRESH_EPISODES, FRESH_SEED

_GAME, _STEPS = "Breakout-MinAtar", 1_000_000


def fresh_return(state, norm_type: str) -> float:
    game, rules = gymnax.make(_GAME)
    env = LegacyStepAPIWrapper(game)
    network = pqn_minatar.QNetwork(env.action_space(rules).n, norm_type)
    weights = {"params": state.params, "batch_stats": state.batch_stats}

    def episode(key: jax.Array) -> jax.Array:
        def step(carried: tuple) -> tuple:
            observation, board, total, _, count = carried
            action = network.apply(weights, observation[None], train=False)[0].argmax()
            observation, board, reward, done, _ = env.step(jax.random.fold_in(key, count), board, action, rules)
            return observation, board, total + reward, done, count + 1

        return jax.lax.while_loop(lambda carried: ~carried[3], step, (*env.reset(key, rules), 0.0, False, 0))[2]

    return float(jnp.mean(jax.vmap(episode)(jax.random.split(jax.random.key(FRESH_SEED), FRESH_EPISODES))))


def main(seed: int) -> None:
    config = yaml.safe_load((Path(pqn_minatar.__file__).parent / "config" / "alg" / "pqn_minatar.yaml").read_text())
    config |= {"ENV_NAME": _GAME, "TOTAL_TIMESTEPS": _STEPS, "TOTAL_TIMESTEPS_DECAY": _STEPS}
    config |= {"TEST_DURING_TRAINING": False, "WANDB_MODE": "disabled"}
    # Its code expects the five results of a step that gymnax had before 1.0.
    pqn_minatar.LogWrapper = lambda env: LegacyStepAPIWrapper(purerl.LogWrapper(env))
    state = jax.jit(pqn_minatar.make_train(config))(jax.random.PRNGKey(seed))["runner_state"][0]
    with tempfile.TemporaryDirectory() as folder:
        save_params(jax.block_until_ready(state.params), Path(folder, "model.safetensors"))
    print(json.dumps({"steps": int(state.timesteps), "saved": True, "reached": True}), flush=True)
    print(json.dumps({"fresh": fresh_return(state, config["NORM_TYPE"])}))


if __name__ == "__main__":
    main(int(sys.argv[3]))
