"""One of two workers under `MultiWorkerMirroredStrategy`, which test_apart.py starts."""

import tfq_policies  # noqa: F401  # isort: skip  Selects Keras 2.
import numpy as np
import tensorflow as tf
from tf_agents.trajectories import restart

from tests.distributed.fixtures import make_agent, weighted_batch
from tfq_policies.distributed import cluster


def main():
    workers = cluster.join()
    strategy = workers.strategy
    np.testing.assert_array_equal(workers.from_chief(np.arange(3.0 + workers.rank)), [0, 1, 2])

    alone = make_agent(max_gradient_norm=0.1)
    with strategy.scope():
        together = make_agent(max_gradient_norm=0.1, epsilon_greedy=1.0)
    train = tf.function(lambda batch: strategy.run(together.train, batch))
    for seed in range(3):
        train(tf.nest.map_structure(lambda leaf: leaf[workers.rank :: 2], weighted_batch(seed)))
        alone.train(*weighted_batch(seed))
    for ours, expected in zip(together.learned_variables(), alone.learned_variables(), strict=True):
        np.testing.assert_allclose(ours.numpy(), expected.numpy(), atol=1e-5)
        copies = workers.gather(ours.numpy().ravel())
        np.testing.assert_array_equal(copies[0], copies[1])

    tf.random.set_seed(0)
    actions = strategy.run(lambda: together.collect_policy.action(restart(tf.zeros([200, 3]), 200)).action)
    first, second = workers.gather(actions.numpy())
    assert 0.1 < np.mean(first == second) < 0.4


if __name__ == "__main__":
    main()
