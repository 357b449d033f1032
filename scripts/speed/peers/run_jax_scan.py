"""DQN as one jitted JAX scan, on gymnax, flashbax and optax."""

import functools
import itertools
from typing import Any, NamedTuple

import flashbax
import flax.linen as nn
import gymnax
import jax
import jax.numpy as jnp
import optax

from scripts.speed.peers.meter import Meter
from scripts.speed.peers.rows import Row


class State(NamedTuple):
    parameters: Any
    target: Any
    optimizer: Any
    replay: Any
    env: Any
    observation: jax.Array
    steps: jax.Array
    updates: jax.Array


def train(row: Row, meter: Meter, seed: int) -> None:
    settings = row.settings()
    steps, updates = settings["steps_per_round"], settings["updates_per_round"]
    env, env_parameters = gymnax.make(row.task.removeprefix("xla/"))
    hidden = [layer for width in settings["hidden"] for layer in (nn.Dense(width), nn.relu)]
    network = nn.Sequential([*hidden, nn.Dense(env.num_actions)])
    clip = optax.clip_by_global_norm(settings["max_gradient_norm"])
    optimizer = optax.chain(clip, optax.adam(settings["learning_rate"]))
    replay = flashbax.make_item_buffer(settings["replay_capacity"], settings["batch_size"], settings["batch_size"])

    def act(state: State, key: jax.Array) -> tuple[State, None]:
        explore_key, action_key, env_key = jax.random.split(key, 3)
        action = jnp.where(
            jax.random.uniform(explore_key) < settings["epsilon"],
            jax.random.randint(action_key, (), 0, env.num_actions),
            network.apply(state.parameters, state.observation).argmax(),
        )
        observation, env_state, reward, terminated, _, info = env.step(env_key, state.env, action, env_parameters)
        # One row a transition: given several arrays, XLA copies the replay on each step.
        transition = jnp.hstack([action, reward, terminated, state.observation, info["final_observation"]])
        stored = replay.add(state.replay, transition)
        return state._replace(replay=stored, env=env_state, observation=observation, steps=state.steps + 1), None

    def loss(parameters: Any, target: Any, batch: jax.Array) -> jax.Array:
        action, reward, terminated = batch.T[:3]
        observation, following = jnp.split(batch[:, 3:], 2, axis=1)
        goal = reward + settings["gamma"] * jnp.where(terminated, 0.0, network.apply(target, following).max(axis=1))
        taken = (network.apply(parameters, observation) * jax.nn.one_hot(action, env.num_actions)).sum(axis=1)
        return optax.huber_loss(taken, goal).mean()

    def learn(state: State, key: jax.Array) -> tuple[State, None]:
        gradients = jax.grad(loss)(state.parameters, state.target, replay.sample(state.replay, key).experience)
        changes, optimizer_state = optimizer.update(gradients, state.optimizer)
        parameters = optax.apply_updates(state.parameters, changes)
        return state._replace(parameters=parameters, optimizer=optimizer_state, updates=state.updates + 1), None

    def repeat(function: Any, count: int, state: State, key: jax.Array) -> State:
        return function(state, key)[0] if count == 1 else jax.lax.scan(function, state, jax.random.split(key, count))[0]

    def run_round(state: State, key: jax.Array) -> tuple[State, None]:
        act_key, learn_key = jax.random.split(key)
        state = repeat(learn, updates, repeat(act, steps, state, act_key), learn_key)
        target = optax.periodic_update(state.parameters, state.target, state.steps, settings["target_update_steps"])
        return state._replace(target=target), None

    @jax.jit
    def start(key: jax.Array) -> State:
        network_key, env_key, fill_key = jax.random.split(key, 3)
        observation, env_state = env.reset(env_key, env_parameters)
        parameters = network.init(network_key, observation)
        empty = replay.init(jnp.zeros(3 + 2 * observation.size))
        zero = jnp.int32(0)
        state = State(parameters, parameters, optimizer.init(parameters), empty, env_state, observation, zero, zero)
        return repeat(act, settings["learning_starts"], state, fill_key)._replace(steps=zero)

    run = jax.jit(functools.partial(repeat, run_round, row.tick_steps // steps), donate_argnums=0)
    key = jax.random.key(seed)
    # Buffers that are given away must not be shared.
    state = jax.tree.map(jnp.copy, start(key))
    for call in itertools.count(1):
        state = run(state, jax.random.fold_in(key, call))
        meter.tick(int(state.steps), int(state.updates))
