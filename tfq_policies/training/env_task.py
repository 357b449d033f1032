"""Training on an environment."""

import contextlib
from collections.abc import Callable

import numpy as np

from tfq_policies.environments.sources import EnvBatch, Source, can_copy, open_batch
from tfq_policies.runs.config import Config
from tfq_policies.training import builders, defaults, evaluation
from tfq_policies.training.evaluation import Evaluation, Evaluator
from tfq_policies.training.learner import Learner
from tfq_policies.training.loops import HostLoop, Loop, loop_for
from tfq_policies.training.task import Evaluate, Task

type MakeLoop = Callable[[Learner, EnvBatch], Loop]


class EnvTask(Task):
    """Opens the environments, which `stack` closes, and builds a learner for them."""

    def __init__(
        self, env: Source, config: Config, stack: contextlib.ExitStack, make_loop: MakeLoop = loop_for
    ) -> None:
        config = defaults.before_opening(config, env)
        self.env_batch = batch = stack.enter_context(contextlib.closing(open_batch(env, config.num_envs, config.seed)))
        specs = batch.observation_spec, batch.action_spec
        config = defaults.for_task(config, *specs, batch.size)
        super().__init__(builders.learner(config, *specs, batch.size))
        self._make_loop = make_loop
        self.env_id = env if isinstance(env, str) else None
        is_tensor = batch.tensor_environment is not None
        self.description |= {"the number of copies": str(batch.size), "the kind": "tensor" if is_tensor else "Python"}
        self.state = {"environment": batch.tensor_environment} if is_tensor else {}
        self.evaluate = self.make_evaluator(env, stack) if config.eval_steps else None

    def make_evaluator(self, env: Source, stack: contextlib.ExitStack) -> Evaluate:
        """Evaluates on environments of its own if it can, and otherwise borrows the training's."""
        policy, config, batch = self.learner.policy, self.learner.config, self.env_batch
        source = env if batch.tensor_environment is None else batch.tensor_environment.task
        if can_copy(source):
            # Asking for two exposes a function that hands out the training's environment again.
            batch = evaluation.batch_for(policy, source, max(config.eval_episodes, 2))
            stack.callback(batch.close)
        evaluator = Evaluator(policy, batch, config.eval_episodes, config.seed)

        def evaluate(stream: int, episodes: int, on_step: Callable[[], None]) -> Evaluation:
            result = evaluator(on_step, stream, episodes)
            if batch is self.env_batch:
                self._start_new_episodes()
            return result

        return evaluate

    def start(self, is_resumed: bool) -> Loop:
        self._loop = self._make_loop(self.learner, self.env_batch)
        self.is_sound_after_fault = isinstance(self._loop, HostLoop)
        if is_resumed:
            self._start_new_episodes()
        return self._loop

    def _start_new_episodes(self) -> None:
        """Gives a Python environment, whose state is lost, a seed that repeats none of the run's episodes."""
        if isinstance(self._loop, HostLoop):
            seeds = np.random.default_rng([self.learner.config.seed, int(self.learner.counters.steps())])
            self.env_batch.reset(int(seeds.integers(2**31)))
            self._loop.restart()
