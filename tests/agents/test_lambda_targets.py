"""Worked lambda-returns. The network echoes its observation, so an observation is its own Q-values."""

import math

import numpy as np
import tensorflow as tf
from tf_agents.specs import BoundedTensorSpec

import tfq_policies as tfq
from tests import modes
from tests.agents.fixtures import FIRST, LAST, MID, echo_agent, window
from tfq_policies.agents.td import Terms
from tfq_policies.agents.traces import Trace

VALUES = [[0, 0], [5, 3], [10, 0]]
ONE_STEP, TWO_STEPS = 1 + 0.9 * 5, 1 + 0.9 * 2 + 0.81 * 10


def errors(mode, agent, *windows):
    joined = tf.nest.map_structure(lambda *rows: tf.concat(rows, 0), *windows)
    return mode(lambda: agent.loss(joined).extra.td_error)()


class LambdaTargetTest(modes.TestCase):
    @modes.all_modes
    def test_a_trace_follows_only_greedy_actions_of_the_same_episode(self, mode):
        agent = echo_agent(n_step_update=2, td_terms=Terms(lambda: 0.5))
        cases = [
            (window(VALUES, [1, 2]), (ONE_STEP + TWO_STEPS) / 2),
            (window(VALUES, [1, 2], actions=[0, 1]), ONE_STEP),
            (window(VALUES, [1, 2], [MID, LAST, FIRST]), ONE_STEP),
            (window([[0, 0], [math.nan] * 2, [0, 0]], [1, 2], [MID, LAST, FIRST], [0, 1]), 1),
            (window(VALUES, [1, 2], discounts=[-1, -1]), (1 - 0.9 * 5 + 1 - 0.9 * 2 + 0.81 * 10) / 2),
        ]
        self.assertAllClose(errors(mode, agent, *(case for case, _ in cases)), [target for _, target in cases])

    @modes.all_modes
    def test_the_greedy_action_is_the_best_legal_one(self, mode):
        agent = echo_agent(masked=True, n_step_update=2, td_terms=Terms(lambda: 1.0))
        masked = window(VALUES, [1, 2], actions=[0, 1, 0], masks=[[1, 1], [0, 1], [1, 1]])
        self.assertAllClose(errors(mode, agent, masked), [TWO_STEPS])

    @modes.all_modes
    def test_an_action_within_the_tolerance_counts_in_part(self, mode):
        agent = echo_agent(n_step_update=2, td_terms=Terms(lambda: 0.0, lambda *_: Trace(1.0, 2 / math.log(2))))
        value = (5 + 3) / 2
        expected = 1 + 0.9 * (value + (2 + 0.9 * 10 - value) / 2)
        self.assertAllClose(errors(mode, agent, window(VALUES, [1, 2], actions=[0, 1])), [expected])

    def test_a_trace_is_fitted_to_the_one_step_errors_of_the_stored_actions(self):
        seen = []
        agent = echo_agent(n_step_update=2, td_terms=Terms(lambda: 0.0, lambda *each: seen.append(each) or Trace(0.0)))
        agent.td_loss().targeted(window(VALUES, [1, 2], actions=[0, 1]), 2, 2, tf.zeros([2], tf.int64))
        self.assertAllClose(seen, [([[2 + 0.9 * 10 - 3]], [[True]])])

    @modes.all_modes
    def test_a_return_stops_at_the_ceiling(self, mode):
        agent = echo_agent(n_step_update=2, td_terms=Terms(lambda: 1.0, ceiling=lambda: 7.0))
        found = errors(mode, agent, window(VALUES, [1, 2]), window(VALUES, [1, 2], actions=[0, 1]))
        self.assertAllClose(found, [7, ONE_STEP])

    @modes.all_modes
    def test_a_worse_action_loses_a_share_of_its_shortfall(self, mode):
        agent = echo_agent(n_step_update=2, td_terms=Terms(lambda: 0.0, action_gap=lambda: 0.5))

        def target(values, action):
            steps = window([[0, 0], values, [10, 0]], [1, 2], actions=[0, action])
            return mode(lambda: agent.td_loss().targeted(steps, 2, 2, tf.zeros([2], tf.int64)).target.rewards[0, 1])()

        found = [target([5, 4.8], 0), target([5, 4.8], 1), target([5, 3], 1)]
        self.assertAllClose(found, [11, 11 - 0.5 * 0.2, 11 - 0.5 * 0.3])

    @modes.all_modes
    def test_a_distribution_gets_returns_of_random_length(self, mode):
        agent = echo_agent((1, 2), head=tfq.QuantileHead(1), n_step_update=2, td_terms=Terms(lambda: 0.75))
        values = [[row] for row in VALUES]
        found = errors(mode, agent, window(values, [1, 2], actions=[0, 1]), *[window(values, [1, 2])] * 400).numpy()
        self.assertAllClose(found[0], ONE_STEP)
        self.assertAllClose(np.unique(found.round(3)), [ONE_STEP, TWO_STEPS])
        self.assertNear(np.mean(found[1:] > ONE_STEP + 1), 0.75, 0.07)

    @modes.all_modes
    def test_targets_computed_beforehand_give_the_same_loss(self, mode):
        agent, seed = echo_agent(n_step_update=2, td_terms=Terms(lambda: 0.5)), tf.constant([0, 0], tf.int64)

        def both_starts():
            targeted = agent.td_loss().targeted(window(VALUES, [1, 2]), 2, 2, seed)
            return agent.differentiate(tf.nest.map_structure(lambda leaf: leaf[0], targeted)).info.extra.td_error

        self.assertAllClose(mode(both_starts)(), [(ONE_STEP + TWO_STEPS) / 2, 2 + 0.9 * 10 - 5])

    def test_additive_branches_are_fitted_by_their_mean(self):
        agent = echo_agent((2, 2), BoundedTensorSpec((2,), tf.int32, 0, 1), gamma=1.0, td_terms=Terms(additive=True))
        experience = window([[[4, 0], [0, 2]], [[1, 0], [0, 5]]], [0], actions=[[0, 1], [0, 0]])
        self.assertEqual(agent.loss(experience).loss, 0)
