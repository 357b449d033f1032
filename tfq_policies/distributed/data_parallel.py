"""Workers that collect apart and update together. The chief runs the job, and the others keep in step with it."""

import contextlib
import functools
import hashlib
import json
import math
from collections.abc import Callable
from typing import Any

import msgspec
import numpy as np
import tensorflow as tf

from tfq_policies.distributed import parts
from tfq_policies.distributed.cluster import Cluster
from tfq_policies.distributed.worker import ADVANCE_SPECS, Worker
from tfq_policies.environments.sources import EnvBatch, Source
from tfq_policies.errors import ClusterError, ConfigError
from tfq_policies.runs.config import Config
from tfq_policies.runs.metrics import Report
from tfq_policies.runs.run_folder import RunFolder
from tfq_policies.training import defaults, faults, job
from tfq_policies.training.env_task import EnvTask
from tfq_policies.training.learner import Learner
from tfq_policies.training.loops import Loop, loop_for
from tfq_policies.xla.direct_call import direct_call

_GOING, _FINISHED, _STOPPED = range(3)
# What a worker says in each round: its state, new steps, rows of the batch, smallest probability and episode totals.
_MESSAGE_LENGTH = 7
# Each update has a sample of its own here, so every step of a window costs a pass through the network.
_N_STEP = 4
_FLOAT = tf.TensorSpec([], tf.float32)


def _flat(variables: list[tf.Variable]) -> np.ndarray:
    return np.concatenate([np.ravel(variable) for variable in variables], dtype=float)


def _assign(variables: list[tf.Variable], values: np.ndarray) -> None:
    ends = np.cumsum([variable.shape.num_elements() for variable in variables])
    if ends[-1] != len(values):
        raise ConfigError("This worker's network is not the chief's. Run the same code on every worker.")
    for variable, value in zip(variables, np.split(values, ends[:-1]), strict=True):
        variable.assign(value.reshape(variable.shape).astype(variable.dtype.as_numpy_dtype))


class LockstepLoop(Loop):
    """In each round, every worker plays its share of the steps, then samples its share of each batch."""

    def __init__(
        self, cluster: Cluster, learner: Learner, env_batch: EnvBatch, on_notice: Callable[[str], object]
    ) -> None:
        self._on_notice = on_notice
        self._cluster, self._learner, config = cluster, learner, learner.config
        if config.batch_size < cluster.size:
            raise ConfigError(f"batch_size is {config.batch_size}, too few for {cluster.size} workers to share.")
        self._worker = worker = Worker(learner)
        task = json.dumps(parts.describe_task(env_batch))
        if not cluster.agrees_on(hashlib.sha256(task.encode()).digest()):
            raise ConfigError(f"The workers have different environments. This one's is {task}.")
        _assign(worker.shared_variables(), cluster.from_chief(_flat(worker.shared_variables())))
        self._steps = int(learner.counters.steps())
        if self._steps and env_batch.tensor_environment is None:
            env_batch.reset(parts.derived_seed(config.seed, self._steps))
        # A checkpoint holds only the chief's replay, so after a resume the others fill theirs before they count.
        self._samples_from = self._steps + config.learning_starts if cluster.rank and self._steps else 0
        self._rows = len(range(cluster.rank, config.batch_size, cluster.size))
        self._collect = loop_for(learner, env_batch, learns=False).run
        self._status = direct_call(config.xla, worker.status)
        self._advance = direct_call(config.xla, worker.advance, *ADVANCE_SPECS)
        self._gradient = direct_call(config.xla, functools.partial(worker.gradient, self._rows), _FLOAT, _FLOAT)
        self._no_gradient = np.zeros(self._gradient.concrete.outputs[0].shape, np.float32)
        self._descend = direct_call(config.xla, worker.descend, tf.TensorSpec(self._no_gradient.shape))
        self._is_between_rounds = True

    def run(self, until: int) -> int:
        """Trains for whole rounds, on the chief."""
        while self._steps < until:
            self._round()
        return self._steps

    def follow(self) -> None:
        """Trains until the chief has finished."""
        while self._round():
            pass
        self.finish()

    def leave(self, state: int = _STOPPED) -> None:
        """Tells the other workers, if they are listening, that this one makes no more rounds."""
        if self._is_between_rounds:
            self._exchange(np.array([state] + [0.0] * (_MESSAGE_LENGTH - 1)))

    def _exchange(self, message: np.ndarray) -> np.ndarray:
        self._is_between_rounds = False
        return self._cluster.gather(message)

    def _own_steps(self) -> int:
        cluster, config = self._cluster, self._learner.config
        wanted = min(self._learner.updater.schedule.next_round(self._steps), config.steps) - self._steps
        share = math.ceil(wanted / cluster.size)
        if self._steps + cluster.size * (share + self._learner.collector.num_envs - 1) <= config.steps:
            return share
        return 0 if cluster.rank else wanted  # So the run overshoots its end no more than one process would.

    def _round(self) -> bool:
        """Plays and learns for one round, unless the chief has finished."""
        before = self._status([])[0]
        if (own_steps := self._own_steps()) > 0:
            self._collect(self._steps + own_steps)
        clock, can_sample, smallest, *_ = after = self._status([])[0]
        rows = self._rows if can_sample and self._steps >= self._samples_from else 0
        own = np.array([_GOING, clock - self._steps, rows, smallest if rows else 0, *after[3:] - before[3:]])
        everyone = self._exchange(own)
        if _STOPPED in everyone[:, 0]:
            rank = everyone[:, 0].tolist().index(_STOPPED)
            raise ClusterError(f"Worker {rank} has stopped, and its output says why. Start all again to resume.")
        if _FINISHED in everyone[:, 0]:
            return False
        others = everyone.sum(axis=0) - own
        due = int(self._advance([np.array(others[1]), others[4:]])[0])
        self._steps = int(clock + others[1])
        if (sampling := everyone[everyone[:, 2] > 0]).size:
            shares = sampling[:, 2] / sampling[:, 2].sum()
            self._update(due, rows / sampling[:, 2].sum(), (shares * sampling[:, 3]).min())
        self._is_between_rounds = True
        return True

    def _update(self, times: int, share: float, smallest: float) -> None:
        arguments = [np.array(share, np.float32), np.array(smallest, np.float32)]
        for _ in range(times):
            total = self._cluster.sum(self._gradient(arguments)[0] if share else self._no_gradient)
            if not self._descend([total])[0]:
                faults.report(faults.Fault.DIVERGED, self._steps)
        # Each worker's samples have moved its normaliser a little differently.
        if times and (statistics := self._worker.statistics):
            _assign(statistics, self._cluster.sum(share * _flat(statistics)))

    def finish(self) -> None:
        """Ends the others' rounds, and checks that every worker has the same weights."""
        self.leave(_FINISHED)
        cluster, digest = self._cluster, self._worker.digest()
        if not cluster.agrees_on(digest):
            raise ClusterError("The workers ended with different weights. Give them the same software and processor.")
        name = f"Worker {cluster.rank} of {cluster.size}"
        self._on_notice(f"{name} ended at {self._steps:,} steps with weights {digest.hex()[:16]}.")


def _chiefs_config(cluster: Cluster, config: Config) -> Config:
    """Returns the chief's settings, with a seed for this worker. Code that was given as an object cannot travel."""
    objects = {key: getattr(config, key) for key in ("network", "preprocessor") if callable(getattr(config, key))}
    text = cluster.from_chief(np.frombuffer(msgspec.toml.encode(config.to_dict()), np.uint8))
    if cluster.rank == 0:
        return config
    settings = msgspec.toml.decode(text.astype(np.uint8).tobytes())
    return Config(**settings | objects | {"seed": parts.derived_seed(settings["seed"], cluster.rank)})


def train(
    cluster: Cluster,
    env: Source,
    config: Config,
    folder: RunFolder | None,
    resume: bool,
    on_report: Callable[[Report], object] | None,
    on_notice: Callable[[str], object],
    **options: Any,
) -> job.Result | None:
    """Runs this worker's part. Only the chief evaluates, reports, writes to `folder` and has a result."""
    parts.require_copies(env)
    config = _chiefs_config(cluster, defaults.filled(config, n_step=_N_STEP))
    loops: list[LockstepLoop] = []

    def make_loop(learner: Learner, env_batch: EnvBatch) -> LockstepLoop:
        loops.append(LockstepLoop(cluster, learner, env_batch, on_notice))
        return loops[0]

    try:
        if cluster.rank == 0:
            return job.run(env, config, folder, resume, on_report, make_loop, **options)
        with contextlib.ExitStack() as stack:
            EnvTask(env, config.replace(eval_steps=0), stack, make_loop).start(is_resumed=False)
            loops[0].follow()
        return None
    except BaseException:
        with contextlib.suppress(ClusterError):  # The first failure is the one to name.
            for loop in loops:
                loop.leave()
        raise
