import numpy as np
import tensorflow as tf
from tf_agents.drivers import dynamic_step_driver

import tfq_policies as tfq
from tests import modes
from tfq_policies.environments.tensor.classic_control import CartPole


class DriverTest(modes.TestCase):
    def test_the_compiled_loop_stores_what_stocks_does(self):
        stored, network = [], None
        for kind in (dynamic_step_driver.DynamicStepDriver, tfq.DynamicStepDriver):
            env = CartPole().as_tf_environment(2, seed=0)
            network = network or tfq.QNetwork(env.observation_spec(), env.action_spec(), fc_layer_params=None)
            network.create_variables(), network.set_weights([np.zeros([4, 2]), np.float32([0, 1])])
            policy = tfq.GreedyPolicy(tfq.QPolicy(env.time_step_spec(), env.action_spec(), network))
            replay = tfq.UniformReplayBuffer(policy.collect_data_spec, 2, 100)
            driver = kind(env, policy, [replay.add_batch], num_steps=15)
            run = tf.function(driver.run, autograph=False)
            run()
            stored.append((run()[0], replay.gather_all()))
        self.assertAllClose(*map(tf.nest.flatten, stored), atol=1e-5)
        self.assertTrue(stored[1][1].is_boundary().numpy().any())
        self.assertIn("_compiled_loop", vars(driver))
