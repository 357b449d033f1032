"""Trains DQN on CartPole with a loop of your own, in the shape of TF-Agents' DQN tutorial.

The network, the driver and the dataset are used as in any TF-Agents program. The names that start with `tfq.` are the
only changes: Gymnasium's environment, the compiled agent and policies, and a replay that needs no Reverb server.
"""

import argparse

import tfq_policies as tfq  # Selects Keras 2, so it comes before TF-Agents.

# isort: split
import tensorflow as tf
from tf_agents.drivers.py_driver import PyDriver
from tf_agents.metrics.py_metrics import AverageReturnMetric
from tf_agents.networks.sequential import Sequential
from tf_agents.policies.random_py_policy import RandomPyPolicy
from tf_agents.specs import tensor_spec
from tf_agents.utils import common

TASK, RANDOM_STEPS, EVALUATION_STEPS, EVALUATION_EPISODES = "CartPole-v1", 500, 2_000, 10


def make_agent(env):
    layers = [tf.keras.layers.Dense(width, "relu") for width in (128, 64)]
    agent = tfq.DqnAgent(
        tensor_spec.from_spec(env.time_step_spec()),
        tensor_spec.from_spec(env.action_spec()),
        q_network=Sequential([*layers, tf.keras.layers.Dense(env.action_spec().num_values)]),
        optimizer=tf.keras.optimizers.Adam(1e-3),
        td_errors_loss_fn=common.element_wise_squared_loss,
        gamma=0.99,
        target_update_period=100,
    )
    agent.initialize()
    return agent


def average_return(env, policy):
    metric = AverageReturnMetric(buffer_size=EVALUATION_EPISODES)
    PyDriver(env, policy, [metric], max_episodes=EVALUATION_EPISODES).run(env.reset())
    return metric.result()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=10_000)
    steps = parser.parse_args().steps

    env, eval_env = tfq.from_gymnasium(TASK), tfq.from_gymnasium(TASK)
    agent = make_agent(env)
    greedy_policy = tfq.CompiledPolicy(agent.policy)
    replay = tfq.UniformReplayBuffer(agent.collect_data_spec, max_length=100_000)

    # Random play gives the first batches something to draw from.
    random_policy = RandomPyPolicy(env.time_step_spec(), env.action_spec())
    time_step, _ = PyDriver(env, random_policy, [replay.add_batch], max_steps=RANDOM_STEPS).run(env.reset())

    driver = PyDriver(env, tfq.CompiledPolicy(agent.collect_policy), [replay.add_batch], max_steps=1)
    batches = iter(replay.as_dataset(sample_batch_size=64, num_steps=2))
    for step in range(1, steps + 1):
        time_step, _ = driver.run(time_step)
        experience, _ = next(batches)
        loss = agent.train(experience).loss
        if step % EVALUATION_STEPS == 0 or step == steps:
            print(f"Step {step}: loss {loss:.3f}, average return {average_return(eval_env, greedy_policy):.1f}")


if __name__ == "__main__":
    main()
