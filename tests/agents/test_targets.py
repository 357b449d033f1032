"""Worked targets. The network echoes its observation, so an observation is its own Q-values."""

import math

import numpy as np
import tensorflow as tf
from tf_agents.specs import BoundedTensorSpec
from tf_agents.trajectories import trajectory

import tfq_policies as tfq
from tests import modes
from tests.agents.fixtures import FIRST, LAST, MID, echo_agent, window


def td_error(mode, agent, experience):
    return float(mode(lambda: agent.loss(experience).extra.td_error)()[0])


class TargetTest(modes.TestCase):
    @modes.all_modes
    def test_a_return_stops_where_its_episode_does(self, mode):
        agent = echo_agent(n_step_update=2)
        values = [[0, 0], [5, 5], [100, 100]]
        cases = {
            "goes on": (window(values, [1, 2]), 1 + 0.9 * 2 + 0.81 * 100),
            "time limit": (window(values, [1, 0], [MID, LAST, FIRST]), 5.5),
            "termination": (window(values, [1, 0], [MID, LAST, FIRST], [0, 1]), 1),
            "own discounts": (window(values, [1, 2], discounts=[0.5, 0.5]), 1 + 0.45 * 2 + 0.45**2 * 100),
            "starts on a last frame": (window(values, [7, 7], [LAST, FIRST, MID]), 0),
        }
        reset = window(values, [1, 2], [MID, MID, FIRST])._replace(next_step_type=tf.constant([[MID] * 3]))
        cases["reset in mid-episode"] = (reset, 5.5)
        cases["no last frame stored"] = (reset._replace(discount=tf.constant([[1.0, 0, 1]])), 1 + 0.9 * 2)
        joined = tf.nest.map_structure(lambda *rows: tf.concat(rows, 0), *(case for case, _ in cases.values()))
        errors = mode(lambda: agent.loss(joined).extra.td_error)()
        self.assertAllClose(dict(zip(cases, errors, strict=True)), {name: case[1] for name, case in cases.items()})

    @modes.all_modes
    def test_loss_and_train_use_the_same_gamma_and_reward_scale(self, mode):
        agent, experience = echo_agent(reward_scale_factor=2.0), window([[0, 0], [5, 1]], [0.5])
        self.assertAllClose(td_error(mode, agent, experience), 5.5)
        self.assertAllClose(mode(lambda: agent.train(experience).extra.td_error)(), [5.5])

    @modes.all_modes
    def test_what_follows_a_termination_or_an_empty_mask_is_worth_nothing(self, mode):
        agent = echo_agent(masked=True)
        rows = [
            window([[0, 0], [-math.inf] * 2], [1], [MID, LAST], [0], masks=[[1, 1], [1, 1]]),
            window([[0, 0], [math.nan] * 2], [1], [MID, LAST], [0], masks=[[1, 1], [1, 1]]),
            window([[0, 0], [9, math.nan]], [1], [MID, LAST], [1], masks=[[1, 1], [0, 0]]),
            window([[0, 0], [math.inf, 0]], [1], masks=[[1, 1], [0, 1]]),
        ]
        info = mode(agent.train)(tf.nest.map_structure(lambda *leaves: tf.concat(leaves, 0), *rows))
        self.assertAllClose(info.extra.td_error, [1, 1, 1, 1])
        self.assertAllClose(agent.q_function.network.offset, 0.1)

    @modes.all_modes
    def test_double_q_selects_online_and_evaluates_on_the_target(self, mode):
        for kind, expected in [(tfq.DqnAgent, 0.9 * 13), (tfq.DdqnAgent, 0.9 * 3)]:
            agent = echo_agent(kind=kind)
            agent._target_q_network.offset = tf.constant([0.0, 12.0])
            self.assertAllClose(td_error(mode, agent, window([[0, 0], [3, 1]], [0])), expected)

    @modes.all_modes
    def test_a_shifted_action_picks_its_own_value(self, mode):
        agent = echo_agent(action_spec=BoundedTensorSpec((), tf.int32, -1, 0))
        self.assertAllClose(td_error(mode, agent, window([[2, 7], [0, 0]], [0], actions=[-1, 0])), -2)

    def test_a_transition_counts_as_one_step(self):
        experience = window([[0, 0], [5, 1]], [1])
        transition = tf.nest.map_structure(lambda leaf: leaf[:, 0], trajectory.to_transition(experience))
        self.assertAllClose(echo_agent().loss(transition).extra.td_error, [5.5])

    @modes.all_modes
    def test_c51_is_weighted_and_gives_td_errors(self, mode):
        agent = echo_agent((2, 3), head=tfq.CategoricalHead(3, -1, 1), gamma=0.5)
        now, after = np.log([[0.2, 0.3, 0.5], [1, 1, 1]]), np.log([[0.9, 0.05, 0.05], [0.1, 0.1, 0.8]])
        experience = window([now.tolist(), after.tolist()], [0.25])
        info = mode(lambda: agent.loss(experience, weights=tf.constant([3.0])))()
        # The atoms move to -0.25, 0.25 and 0.75.
        projected = np.array([0.1 * 0.25, 0.1 * 0.75 + 0.1 * 0.75 + 0.8 * 0.25, 0.1 * 0.25 + 0.8 * 0.75])
        self.assertAllClose(info.loss, -3 * projected @ now[0])
        self.assertAllClose(info.extra.td_error, [0.25 + 0.5 * 0.7 - 0.3])

    @modes.all_modes
    def test_quantile_regression(self, mode):
        agent = echo_agent((2, 2), head=tfq.QuantileHead(2), gamma=1.0)
        info = mode(agent.loss)(window([[[0, 9], [3, 9]], [[0, -5], [2, -5]]], [0.5]))
        # Targets 0.5 and 2.5 against quantiles 0 and 3, at levels 0.25 and 0.75.
        self.assertAllClose(info.loss, (0.25 * (0.125 + 2) + 0.25 * (2 + 0.125)) / 2)
        self.assertAllClose(info.extra.td_error, [0])

    @modes.all_modes
    def test_opposite_errors_of_two_branches_do_not_cancel(self, mode):
        agent = echo_agent((2, 2), BoundedTensorSpec((2,), tf.int32, 0, 1), gamma=1.0)
        experience = window([[[4, 0], [0, 2]], [[1, 0], [0, 5]]], [0], actions=[[0, 1], [0, 0]])
        info = mode(agent.loss)(experience)
        self.assertAllClose((info.loss, abs(info.extra.td_error[0])), (0.5, 1))
