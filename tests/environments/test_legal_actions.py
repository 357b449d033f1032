"""Whatever the action space and the form of its mask, each interface takes a legal action or refuses the mask."""

import itertools
import tempfile

import numpy as np
import tensorflow as tf
from absl.testing import parameterized
from gymnasium.spaces import Dict, Discrete, MultiDiscrete, Tuple
from tf_agents.specs import tensor_spec
from tf_agents.trajectories import restart, time_step_spec

import tfq_policies as tfq
from tests import modes
from tests.environments.fakes import Fixed
from tfq_policies.environments import spaces
from tfq_policies.errors import TfqError

FORMS = ("rows", "end_to_end", "padded", "combinations", "flat_combinations", "named_combinations")
SMALL = {"hidden": (4,), "xla": False, "num_envs": 1, "steps_per_round": 4, "batch_size": 4, "replay_capacity": 100}


class Case:
    """A random action space, a random set of legal actions, and their mask in the given form."""

    def __init__(self, form, seed):
        random = np.random.default_rng([FORMS.index(form), seed])
        self.sizes = sizes = random.integers(2, 5, random.choice([1, 2, 2, 2, 3]) + ("comb" in form and seed % 2))
        self.starts = random.integers(-2, 3, len(sizes))
        parts = [Discrete(size, start=start) for size, start in zip(sizes, self.starts, strict=True)]
        named = dict(zip("abcd", parts, strict=False))
        choices = [MultiDiscrete(sizes, start=self.starts), Tuple(parts), Dict(named)]
        self.space = choices[0 if form == "padded" else random.integers(3)]
        self.is_joint = "combinations" in form and len(sizes) > 1
        dtype, true = [(bool, 1), (np.int8, 1), (np.float32, 0.25), (np.int32, 512)][random.integers(4)]

        def flags(*shape):
            legal = random.random(shape) < 0.4
            legal.flat[random.integers(legal.size)] = True
            return (legal * true).astype(dtype)

        rows, table = [flags(size) for size in sizes], flags(*sizes)
        every = itertools.product(*map(np.flatnonzero, rows))
        self.legal = set(map(tuple, np.argwhere(table) if "combinations" in form else every))
        self.mask = {
            "rows": dict(zip(named, rows, strict=True)) if isinstance(self.space, Dict) else tuple(rows),
            "end_to_end": np.concatenate(rows),
            "padded": np.array([np.pad(row, (0, max(sizes) - len(row))) for row in rows]),
            "combinations": table,
            "flat_combinations": table.ravel(),
            "named_combinations": {"combinations": table} if self.is_joint else table,
        }[form]
        shape = getattr(self.mask, "shape", None)
        fits_rows = shape == (sum(sizes),) or (
            shape == (len(sizes), max(sizes)) and isinstance(self.space, MultiDiscrete)
        )
        fits_rows |= isinstance(self.space, Tuple) and shape == (2, 2)
        self.is_ambiguous = len(sizes) > 1 and fits_rows and shape in (tuple(sizes), (np.prod(sizes),))

    def taken(self, actions):
        """Returns the set of index tuples in a batch of actions."""
        columns = [np.reshape(leaf, (len(leaf), -1)) for leaf in tf.nest.flatten(actions)]
        return set(map(tuple, np.concatenate(columns, axis=1) - self.starts))

    def policy(self, observation_spec, action_spec):
        network = tfq.QNetwork(
            observation_spec, action_spec, fc_layer_params=None, dueling=True, head=tfq.ScalarHead(joint=self.is_joint)
        )
        return tfq.QPolicy(time_step_spec(observation_spec), action_spec, network, jit_compile=False)

    def through_the_adapter(self):
        env = tfq.from_gymnasium(Fixed(action_space=self.space, action_mask=self.mask))
        return self.policy(*tensor_spec.from_spec((env.observation_spec(), env.action_spec()))), env.reset().observation

    def given_to_a_policy(self):
        observation = {"observation": np.zeros(1, np.float32), "action_mask": self.mask}
        spec = tf.nest.map_structure(lambda leaf: tf.TensorSpec(leaf.shape, leaf.dtype), observation)
        return self.policy(spec, spaces.action_spec(self.space)), observation


class Referee(Fixed):
    def __init__(self, case):
        super().__init__(action_space=case.space, action_mask=case.mask)
        self.case, self.taken = case, set()

    def step(self, action):
        self.taken |= self.case.taken(tf.nest.map_structure(lambda leaf: np.asarray(leaf)[None], action))
        return 0, 0.0, True, False, self.info


class LegalActionsTest(modes.TestCase):
    @parameterized.product(form=FORMS, way=("through_the_adapter", "given_to_a_policy"))
    def test_a_policy_explores_exactly_the_legal_actions(self, form, way):
        for seed in range(5):
            case = Case(form, seed)
            with self.subTest(space=case.space, mask=case.mask):
                if case.is_ambiguous:
                    self.assertRaisesRegex(TfqError, "tuple.*combinations", getattr(case, way))
                    continue
                policy, observation = getattr(case, way)()
                step = restart(
                    tf.nest.map_structure(lambda leaf: tf.constant(np.stack([leaf] * 1000)), observation), 1000
                )
                actions = tfq.EpsilonGreedyPolicy(policy, 1.0).action(step, (), tf.constant([seed, 0])).action
                self.assertEqual(case.taken(actions), case.legal)
                self.assertContainsSubset(case.taken(policy.action_value(step)[0].greedy_actions), case.legal)

    @parameterized.parameters("rows", "end_to_end", "named_combinations")
    def test_training_evaluation_and_the_export_play_legally(self, form):
        case = next(case for seed in range(99) if list((case := Case(form, seed)).sizes) == [2, 2 + (form == FORMS[1])])
        env, out = Referee(case), self.enterContext(tempfile.TemporaryDirectory())
        tfq.train(env, out=out, steps=24, learning_starts=16, eval_steps=24, eval_episodes=2, **SMALL)
        tfq.evaluate(out, env, episodes=2)
        self.assertNotEmpty(env.taken)
        self.assertContainsSubset(env.taken, case.legal)

    def test_a_q_learner_takes_rows_that_come_after_its_start(self):
        learner = tfq.QLearner({**SMALL, "learning_starts": 99}, Discrete(2), MultiDiscrete([2, 2]))
        learner.start(0)
        self.assertEqual({tuple(learner.step(0.0, 0, ([0, 1], [1, 0]))[0]) for _ in range(20)}, {(1, 0)})
        self.assertRaisesRegex(TfqError, "tuple.*combinations", learner.step, 0.0, 0, [0, 1, 0, 1])
        self.assertRaisesRegex(TfqError, "changed its form", learner.step, 0.0, 0, {"combinations": np.eye(2)})

    @modes.all_modes
    def test_an_element_with_no_legal_value_takes_its_first(self, mode):
        case = Case("rows", 0)
        case.space, case.mask = MultiDiscrete([4, 3], start=[0, 5]), (np.array([0, 0, 1, 0]), np.zeros(3, int))
        policy, observation = case.through_the_adapter()

        def best(step):
            value = policy.action_value(step)[0]
            return value.greedy_actions, value.has_legal_action, value.max - value.evaluate_actions([[2, 5]])

        step = restart(tf.nest.map_structure(lambda leaf: tf.constant(leaf[None]), observation), 1)
        self.assertEqual([leaf.numpy().tolist() for leaf in mode(best)(step)], [[[2, 5]], [True], [0]])

    @parameterized.parameters(-np.inf, np.nan, -1e9)
    def test_a_mask_to_add_to_logits_is_never_read_backwards(self, illegal):
        mask = np.array([0, illegal, 0, illegal], np.float32)
        env = tfq.from_gymnasium(Fixed(action_space=Discrete(4), action_mask=mask))
        self.assertRaisesRegex(TfqError, "mask == 0", env.reset)
        self.assertRaisesRegex(TfqError, "mask == 0", tfq.DiscreteActionValue, tf.zeros([4]), mask=mask)
        read = tf.function(lambda mask: tfq.DiscreteActionValue(tf.zeros([4]), mask=mask).mask, jit_compile=True)
        self.assertAllEqual(read(tf.constant(mask)), [True, False, True, False])
