"""Training on an environment."""

import contextlib
import json
import logging
import typing
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from tfq_policies.environments.games.batches import GameBatch
from tfq_policies.environments.sources import EnvBatch, Source, can_copy, open_batch
from tfq_policies.runs.config import Config
from tfq_policies.training import builders, defaults, evaluation, game_defaults, tasks, threads
from tfq_policies.training.evaluation import Evaluation, Evaluator
from tfq_policies.training.info_means import InfoMeans
from tfq_policies.training.learner import Learner
from tfq_policies.training.loops import HostLoop, Loop, loop_for
from tfq_policies.training.overview import overview
from tfq_policies.training.prefill import Prefill
from tfq_policies.training.self_play import SelfPlayEvaluator
from tfq_policies.training.snapshots import Snapshots
from tfq_policies.training.task import Evaluate, Task

type MakeLoop = Callable[[Learner, EnvBatch], Loop]

_log = logging.getLogger(__name__)


class EnvTask(Task):
    """Opens the environments, which `stack` closes, and builds a learner for them."""

    def __init__(
        self, env: Source, config: Config, stack: contextlib.ExitStack, make_loop: MakeLoop = loop_for
    ) -> None:
        source = tasks.training_source(env, config)
        self._prefill = Prefill(config.data)
        config = self._prefill.with_room(config)
        given, config = config, defaults.before_opening(config, source)
        threads.start_before_opening(source, config)
        batch = open_batch(source, config.num_envs, config.seed)
        if isinstance(batch, GameBatch):
            config = game_defaults.for_game(given, batch)
            batch = batch.resized(config.num_envs, config.seed)
        self.env_batch = batch
        stack.callback(batch.close)
        threads.start_tensorflow(batch.observation_spec, config)
        super().__init__(builders.learner(config, batch.observation_spec, batch.action_spec, self.num_envs))
        self._make_loop, self.info_means = make_loop, InfoMeans(batch)
        self.env_id = env if isinstance(env, str) else None
        is_tensor = batch.tensor_environment is not None
        self.description |= {
            "the number of copies": str(batch.size),
            "the number of actors": "0",
            "the kind": "tensor" if is_tensor else "Python",
            "the environment": _identity(batch),
        }
        self.state = {"environment": batch.tensor_environment} if is_tensor else {}
        parts = tf.train.TrackableView(batch.tensor_environment).descendants() if is_tensor else ()
        self._before_reset = Snapshots(part for part in parts if isinstance(part, tf.Variable))
        self.evaluate = self.make_evaluator(env, stack) if config.eval_steps else None
        _log.info(overview(batch, self.learner))

    @property
    def num_envs(self) -> int:
        """How many environments the learner hears from."""
        return self.env_batch.size

    def make_evaluator(self, env: Source, stack: contextlib.ExitStack) -> Evaluate:
        """Evaluates on environments of its own if it can, and otherwise borrows the training's."""
        policy, config, batch = self.learner.policy, self.learner.config, self.env_batch
        if batch.tensor_environment is not None and not can_copy(env):
            env = batch.tensor_environment.task
        if can_copy(env) or config.eval_env or config.eval_wrappers != "same":
            source = tasks.evaluation_source(env, config)
            # Asking for two exposes a function that hands out the training's environment again.
            batch = evaluation.batch_for(policy, source, max(config.eval_episodes, 2))
            stack.callback(batch.close)
        if isinstance(batch, GameBatch):
            matches = SelfPlayEvaluator(self.learner, batch, stack)
            self.state, self.scores_expire = {"snapshots": matches.snapshots}, True
            self.after_evaluation = matches.take_snapshot  # type: ignore[method-assign]
            return matches
        evaluator = Evaluator(policy, batch, config.eval_episodes, config.seed, config.eval_max_episode_steps)

        def evaluate(stream: int, episodes: int, on_step: Callable[[], None]) -> Evaluation:
            result = evaluator(on_step, stream, episodes)
            if batch is self.env_batch:
                self._start_new_episodes()
            return result

        return evaluate

    def start(self, is_resumed: bool) -> Loop:
        if not is_resumed:
            self._prefill.fill(self.learner)
        self._loop = self._make_loop(self.learner, typing.cast(EnvBatch, self.info_means))
        if is_resumed:
            self._start_new_episodes()
        return self._loop

    def take_statistics(self) -> dict[str, Any]:
        statistics, batch = super().take_statistics() | {"info": self.info_means.take()}, self.env_batch
        # Where seats compete, every win is also a loss.
        is_contest = isinstance(batch, GameBatch) and not batch.traits.is_shared
        return statistics | ({"episode_return": None} if is_contest else {})

    def recover(self) -> None:
        """A tensor environment's state may hold the NaN, so it will start again, as a Python one does."""
        self._before_reset.go_back()

    def _start_new_episodes(self) -> None:
        """Gives a Python environment, whose state is lost, a seed that repeats none of the run's episodes."""
        if isinstance(self._loop, HostLoop):
            seeds = np.random.default_rng([self.learner.config.seed, int(self.learner.counters.steps())])
            self.env_batch.reset(int(seeds.integers(2**31)))
            self._loop.restart()


def _identity(env_batch: EnvBatch) -> str:
    """Returns the id and arguments that Gymnasium made the environment with."""

    def plain(value: Any) -> Any:
        return value.tolist() if hasattr(value, "tolist") else f"<{type(value).__name__}>"

    if (spec := env_batch.gymnasium_spec) is None:
        return "one without a Gymnasium id"
    arguments = {key: value for key, value in sorted(spec.kwargs.items()) if key != "render_mode"}
    return f"{spec.id} {json.dumps(arguments, default=plain, skipkeys=True)}".removesuffix(" {}")
