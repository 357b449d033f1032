"""Training in several processes, on Ray or `tf.distribute`. A run in one process never imports this package."""

from tfq_policies.distributed.plan import Plan, train

__all__ = ["Plan", "train"]
