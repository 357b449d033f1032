import time
from unittest import mock

import numpy as np
from absl.testing import parameterized

import tfq_policies as tfq
from tests.training import runs
from tests.training.runs import TINY, Corridor
from tfq_policies.environments.sources import open_batch
from tfq_policies.errors import DivergenceError, EnvironmentFault
from tfq_policies.training import builders, overlap
from tfq_policies.training.loops import loop_for

ROUND = 16
LONG_ROUNDS = TINY.replace(steps_per_round=ROUND, updates_per_round=8, learning_starts=ROUND, checkpoint_steps=0)


def build(env="CartPole-v1", **settings):
    config = LONG_ROUNDS.replace(**settings)
    batch = open_batch(env, config.num_envs, config.seed)
    learner = builders.learner(config, batch.observation_spec, batch.action_spec, batch.size)
    return learner, loop_for(learner, batch)


def state_after(*stops, **settings):
    learner, loop = build(**settings)
    for stop in stops:
        loop.run(stop)
        loop.settle()
    updater, (counts, actions) = learner.updater, learner.counters.take()
    variables = [*updater.agent.variables, *updater.replay.variables, *updater.normalizer.variables]
    # The values that were predicted while acting are those of older weights.
    counts = counts._replace(q_values=0)
    return [counts, *actions, *(each.numpy().tobytes() for each in variables if each is not learner.counters.values)]


class OverlapTest(runs.RunTest):
    @parameterized.parameters({"xla": True, "num_envs": 3}, {"prioritized": True, "frame_stack": 2})
    def test_with_random_actions_it_learns_exactly_what_one_thread_does(self, **settings):
        expected = state_after(100, epsilon=1.0, overlap=False, **settings)
        self.assertEqual(state_after(100, epsilon=1.0, **settings), expected)

    def test_neither_stops_nor_delays_nor_a_full_recorder_change_the_run(self):
        expected = state_after(100, epsilon=0.1)
        submit = overlap.ThreadPoolExecutor.submit

        def late(thread, call, *arguments):
            return submit(thread, lambda: time.sleep(0.03) or call(*arguments))

        with mock.patch.object(overlap.ThreadPoolExecutor, "submit", late):
            self.assertEqual(state_after(7, 32, 33, 100, epsilon=0.1), expected)
        with mock.patch.object(overlap, "_MOST_RECORDED_BYTES", 200):
            self.assertEqual(state_after(100, epsilon=0.1), expected)

    def test_acts_on_the_weights_that_a_round_began_with(self):
        taken = []

        class Noting(Corridor):
            def step(self, action):
                taken.append(int(action))
                return super().step(action)

        learner, loop = build(Noting, epsilon=0.0, learning_starts=0, learning_rate=0.0, normalize_observations=False)
        loop.run(ROUND + 1)
        loop.settle()
        (weights,) = learner.updater.agent.q_function.network.trainable_variables
        weights.assign(np.arange(weights.shape[0], dtype=np.float32))  # The second action gets the larger ones.
        loop.run(3 * ROUND)
        # The action that follows a round's last step is chosen before the weights are renewed.
        self.assertEqual(taken[: 2 * ROUND], [1] * 2 * ROUND)
        self.assertEqual(taken[2 * ROUND + 1 :], [2] * (ROUND - 1))

    def test_a_fault_of_the_environment_loses_no_step(self):
        with self.assertRaisesRegex(EnvironmentFault, "After 54 steps"):
            tfq.train(Corridor({55: lambda: {"reward": np.nan}}), LONG_ROUNDS, self.out)
        self.assertEqual(runs.checkpoint_steps(self.out), [54])
        tfq.train(Corridor(), out=self.out, resume=True)
        self.assertEqual(runs.rows(self.out)[-1]["updates"], 8 * (120 // ROUND))

    def test_divergence_on_the_other_thread_is_raised(self):
        with self.assertRaises(DivergenceError):
            tfq.train(Corridor, LONG_ROUNDS, self.out, learning_rate=1e30)
