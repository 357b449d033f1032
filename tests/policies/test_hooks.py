"""What a program written for stock's policies may override, assign or pass."""

import numpy as np
import tensorflow as tf
from tf_agents.trajectories import restart, time_step_spec

import tfq_policies as tfq
from tests import modes
from tests.agents.stock_programs import ACTION, OBSERVATION, Wrapped

STEP_SPEC = time_step_spec(OBSERVATION)
STEPS = restart(np.float32([[1, 0]] * 100), 100)  # Q is [1, 2].


def q_policy(kind=tfq.QPolicy, after=tf.identity, **options):
    return kind(STEP_SPEC, ACTION, Wrapped(after), **options)


def actions(policy):
    steps = STEPS if isinstance(policy, tfq.CompiledPolicy) else tf.nest.map_structure(tf.constant, STEPS)
    return set(np.asarray(policy.action(steps).action))


class HookTest(modes.TestCase):
    def test_an_overridden_distribution_is_acted_on_by_the_policy_and_its_wrappers(self):
        class Contrary(tfq.QPolicy):
            def _distribution(self, time_step, policy_state):
                step = super()._distribution(time_step, policy_state)
                return step._replace(action=step.action.copy(logits=-100 * step.action.logits))

        policy = q_policy(Contrary, jit_compile=False)
        for each in (policy, tfq.GreedyPolicy(policy), tfq.CompiledPolicy(policy, use_tf_function=True)):
            self.assertEqual(actions(each), {0})

    def test_an_assigned_or_overridden_epsilon_is_used(self):
        class Never(tfq.EpsilonGreedyPolicy):
            def _get_epsilon(self):
                return 0.0

        self.assertEqual(actions(Never(q_policy(jit_compile=False), 1.0)), {1})
        policy = tfq.EpsilonGreedyPolicy(q_policy(jit_compile=False), 1.0)
        compiled = tfq.CompiledPolicy(policy)
        self.assertEqual([actions(policy), actions(compiled)], [{0, 1}, {0, 1}])
        policy._epsilon = 0.0
        self.assertEqual([actions(policy), actions(compiled), policy.level()], [{1}, {1}, 0])

    def test_a_python_value_that_the_network_reads_is_not_frozen(self):
        options = {"sign": 1.0}
        policy = tfq.GreedyPolicy(q_policy(after=lambda q: options["sign"] * q))
        compiled = tfq.CompiledPolicy(policy)
        self.assertEqual([actions(policy), actions(compiled)], [{1}, {1}])
        options["sign"] = -1.0
        self.assertEqual([actions(policy), actions(compiled)], [{0}, {0}])

    def test_a_network_that_cannot_be_traced_acts_from_numpy(self):
        policy = tfq.GreedyPolicy(q_policy(after=lambda q: -q if q.numpy().sum() > 0 else q))
        self.assertEqual(actions(tfq.CompiledPolicy(policy)), {0})
