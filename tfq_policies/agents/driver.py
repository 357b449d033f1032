"""Stock's step driver, as one compiled loop where everything that it drives is this package's."""

import functools

import tensorflow as tf
from tf_agents.drivers import dynamic_step_driver
from tf_agents.trajectories import TimeStep, trajectory

from tfq_policies.core import randomness
from tfq_policies.core.specs import Nest
from tfq_policies.core.stock_classes import overridden
from tfq_policies.environments.tensor.base import TensorTFEnvironment
from tfq_policies.policies.base import acts_on_its_value, python_state
from tfq_policies.replay.base import FrameBuffer
from tfq_policies.xla.compilation import with_autograph
from tfq_policies.xla.faithful import Faithful


class DynamicStepDriver(dynamic_step_driver.DynamicStepDriver):
    """Stock's `DynamicStepDriver`, which runs as one XLA call if it can, and otherwise as stock's does.

    For that, the environment is a `TensorEnvironment`'s, the policy is one of ours, and each observer is the
    `add_batch` of one of our replays. The policy's epsilon or temperature is then read once for each `run`.
    """

    def _run(
        self, time_step: TimeStep | None = None, policy_state: Nest = None, maximum_iterations: int | None = None
    ) -> tuple[TimeStep, Nest]:
        if not self._drives_only_ours():
            return with_autograph(super()._run)(time_step, policy_state, maximum_iterations)
        seed = tf.cast(randomness.as_seed(None), tf.int64)
        return self._compiled_loop(time_step, policy_state, maximum_iterations, seed, self.policy.rate())

    def _drives_only_ours(self) -> bool:
        return (
            isinstance(self.env, TensorTFEnvironment)
            and acts_on_its_value(self.policy)
            and all(isinstance(getattr(observer, "__self__", None), FrameBuffer) for observer in self.observers)
            and not self.transition_observers
            and not overridden(self, ("_loop_body_fn", "_loop_condition_fn"))
        )

    @functools.cached_property
    def _compiled_loop(self) -> Faithful:
        settings = ("_env", "_policy", "_observers", "_num_steps")

        def state() -> Nest:
            return python_state(self.policy).with_attributes(self, settings)

        return Faithful("A driver", self._loop, state, self.policy.jit_compile)

    def _loop(
        self, time_step: TimeStep | None, state: Nest, most: int | None, seed: tf.Tensor, rate: tf.Tensor | None
    ) -> tuple[TimeStep, Nest]:
        def step(counter: tf.Tensor, turn: tf.Tensor, before: TimeStep, state: Nest) -> Nest:
            choice, _ = self.policy.decide(before, state, randomness.fold(seed, turn), rate)
            after = self.env.step(choice.action)
            frame = trajectory.from_transition(before, choice, after)
            for observer in self.observers:
                observer(frame)
            return counter + tf.cast(~frame.is_boundary(), tf.int32), turn + 1, after, choice.state

        time_step = self.env.current_time_step() if time_step is None else time_step
        state = self.policy.get_initial_state(self.env.batch_size) if state is None else state
        start = (tf.zeros([self.env.batch_size], tf.int32), 0, time_step, state)
        return tf.while_loop(self._loop_condition_fn(), step, start, parallel_iterations=1, maximum_iterations=most)[2:]
