"""Workers in lockstep. Threads that take turns stand in for the processes, and NumPy for the all-reduce."""

import json
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import numpy as np
import tensorflow as tf

from tests.environments.fakes import Counter
from tests.modes import TestCase
from tfq_policies import Config
from tfq_policies.distributed import data_parallel
from tfq_policies.distributed.cluster import Cluster
from tfq_policies.distributed.worker import Worker
from tfq_policies.environments.sources import open_batch
from tfq_policies.errors import ClusterError, EnvironmentFault
from tfq_policies.runs.run_folder import RunFolder
from tfq_policies.training import builders
from tfq_policies.training.best_policy import BestPolicy
from tfq_policies.training.loops import loop_for

TINY = Config(
    **{"steps": 61, "xla": False, "hidden": (), "dueling": False, "double": False, "n_step": 1, "batch_size": 5},
    **{"learning_starts": 20, "replay_capacity": 200, "eval_steps": 0, "report_steps": 20, "epsilon": 1.0},
    **{"num_envs": 1, "steps_per_round": 2, "updates_per_round": 1},
)


class Recorded(Counter):
    def __init__(self, fails_at=None):
        super().__init__(length=3)
        self.actions, self.fails_at = [], fails_at

    def step(self, action):
        if len(self.actions) == self.fails_at:
            raise OSError("unplugged")
        self.actions.append(action)
        return super().step(action)


def run_workers(envs, config, folder=None, resume=False):
    """Returns the future of each worker's result, and their notices. Only the chief is given `config`."""
    turn, vectors, notices = threading.Lock(), {}, []
    barrier = threading.Barrier(len(envs), lambda: vectors.update(total=sum(map(vectors.get, range(len(envs))))), 120)

    def work(rank):
        def all_reduce(values):
            vectors[rank] = values
            turn.release()
            try:
                barrier.wait()
                return vectors["total"]
            finally:
                turn.acquire()

        own = (config, folder, resume) if rank == 0 else (Config(), None, False)
        with turn:
            return data_parallel.train(
                Cluster(len(envs), rank, all_reduce), lambda: envs[rank], *own, None, notices.append
            )

    with ThreadPoolExecutor(len(envs)) as pool:
        return [pool.submit(work, rank) for rank in range(len(envs))], notices


class DataParallelTest(TestCase):
    def test_workers_share_the_run_and_resume_after_one_fails(self):
        folder, config = Path(self.enter_context(tempfile.TemporaryDirectory())), TINY.replace(prioritized=True)
        first = [Recorded(), Recorded(fails_at=20)]
        loop = data_parallel.LockstepLoop
        with mock.patch.object(loop, "_update", autospec=True, side_effect=loop._update) as update:
            (chief, follower), _ = run_workers(first, config, RunFolder(folder))
        self.assertRaisesRegex(EnvironmentFault, "unplugged", follower.result)
        self.assertRaisesRegex(ClusterError, "Worker 1 has stopped", chief.result)
        self.assertNotEqual(first[0].actions[:20], first[1].actions)
        shares, smallest = np.array([call.args[2:] for call in update.call_args_list[-2:]]).T
        self.assertAllClose(sorted(shares), [2 / 5, 3 / 5])
        self.assertEqual(smallest[0], smallest[1])
        self.assertBetween(smallest[0], 1e-9, 1 / 30)

        second = [Recorded(), Recorded()]
        # The chief's result has its best weights, which need not be the last that the workers share.
        with mock.patch.object(BestPolicy, "load", lambda best: [each.assign(0 * each) for each in best._live()]):
            (chief, follower), notices = run_workers(second, config, RunFolder(folder), resume=True)
        self.assertIsNone(follower.result())
        self.assertEqual(chief.result().steps, 61)
        self.assertEqual(sum(len(env.actions) for env in first + second), 61)
        self.assertLen({notice.partition("ended")[2] for notice in notices}, 1)
        self.assertLen({[seed for seed in env.seeds if seed is not None][-1] for env in first + second}, 4)
        rows = [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]
        self.assertEqual(rows[-1]["updates"], (60 - 20) // 2 + 1)
        self.assertEqual(sum(row["episodes"] for row in rows), sum(len(env.actions) // 3 for env in first + second))

    def test_the_summed_gradient_is_that_of_the_joined_batch_with_global_importance_weights(self):
        config = TINY.replace(prioritized=True, priority_alpha=1.0, priority_beta=0.5, priority_epsilon=0.0)
        # Sampling moves the normaliser, so the test could not see the same windows again.
        config = config.replace(normalize_observations=False, normalize_rewards=False)
        workers, samples, chances = [], [], []
        for seed, rows, steps in ((0, 3, 6), (1, 2, 9)):
            env_batch = open_batch(Counter(length=99), 1, seed)
            learner = builders.learner(config.replace(seed=seed), env_batch.observation_spec, env_batch.action_spec, 1)
            loop_for(learner, env_batch, learns=False).run(steps + 1)
            worker = Worker(learner)
            priorities = np.arange(1.0, steps + 1) ** (seed + 1)
            worker.replay.update_priorities(tf.range(steps), priorities)
            workers.append(worker)
            samples.append(learner.updater.sample(rows))
            chances.append(rows / 5 * priorities / priorities.sum())
        for own, chiefs in zip(*(worker.agent.learned_variables() for worker in workers[::-1]), strict=True):
            own.assign(chiefs)
        smallest = np.concatenate(chances).min()
        weights = [(smallest / own[info.ids[:, 0]]) ** 0.5 for own, (_, info) in zip(chances, samples, strict=True)]
        joined = tf.nest.map_structure(lambda *leaves: tf.concat(leaves, 0), *(window for window, _ in samples))
        expected = workers[0].agent.differentiate(joined, np.concatenate(weights))

        total = sum(
            worker.gradient(rows, rows / 5, float(smallest)) for worker, rows in zip(workers, (3, 2), strict=True)
        )
        self.assertAllClose(
            np.delete(total, 1), np.concatenate([[expected.info.loss], *map(np.ravel, expected.gradients)]), atol=1e-5
        )
        before = workers[0].digest()
        self.assertFalse(workers[0].descend(total * np.nan))
        self.assertEqual(workers[0].digest(), before)
        self.assertTrue(workers[0].descend(total))
        self.assertNotEqual(workers[0].digest(), before)
