from pathlib import Path

import gymnasium
import numpy as np
import tensorflow as tf
from absl.testing import parameterized
from gymnasium.spaces import Box, Dict, Discrete

import tfq_policies as tfq
from tests import modes
from tfq_policies.errors import EnvironmentFault, TfqError

TINY = {"hidden": [16], "batch_size": 16, "learning_starts": 20, "n_step": 1, "xla": False, "novelty": 0}
TINY |= {"steps_per_round": 1, "updates_per_round": 1}
OVERLAPPED = {"steps_per_round": 8, "updates_per_round": 8, "td_lambda": "off", "learning_rate": 0.05}
STATES, MOVES = Discrete(3), Discrete(3, start=-1)


def values(learner):
    return np.concatenate([variable.numpy().ravel() for variable in learner.policy.variables()])


def play_bandit(learner, episodes, mask=None):
    """The action one below the observation pays."""
    for episode in range(episodes):
        action, _ = learner.start(episode % 3, mask)
        learner.end(float(action == episode % 3 - 1), 0)


class QLearnerTest(modes.TestCase):
    @parameterized.parameters(({}, 41), (OVERLAPPED, 40))
    def test_it_learns_exactly_as_train_does(self, settings, updates):
        config = tfq.Config(**TINY | settings).replace(steps=60, n_step=3, eval_steps=0)
        steps = []

        class Recorded(gymnasium.Wrapper):
            def reset(self, **options):
                observation, info = self.env.reset(**options)
                steps.append((observation,))
                return observation, info

            def step(self, action):
                result = self.env.step(action)
                steps.append((action, *result[:4]))
                return result

        env = Recorded(gymnasium.make("CartPole-v1", max_episode_steps=14))
        trained = tfq.train(env, config)
        learner = tfq.QLearner(config, env.observation_space, env.action_space)
        first = next(number for number, step in enumerate(steps) if len(step) > 1) - 1
        for step in steps[first:]:
            if len(step) == 1:
                action, _ = learner.start(*step)
                continue
            taken, observation, reward, terminated, truncated = step
            self.assertEqual(action, taken)
            if terminated or truncated:
                learner.end(reward, observation, truncated=not terminated)
            else:
                action, _ = learner.step(reward, observation)
        self.assertEqual((learner.steps, learner.updates), (60, updates))
        self.assertAllClose(values(learner), values(trained), atol=1e-6)

    def test_notes_give_epsilon_and_the_kind_of_choice_and_masks_hold(self):
        learner = tfq.QLearner({**TINY, "learning_starts": 4, "epsilon": (1, 0, 10), "hold_steps": 1}, STATES, MOVES)
        answers = [learner.start(0, mask=[1, 0, 1]), *(learner.step(0, 1, mask=[1, 0, 1]) for _ in range(20))]
        actions, notes = zip(*answers, strict=True)
        self.assertContainsSubset(actions, {-1, 1})
        self.assertAllClose([note["epsilon"] for note in notes[:12]], [1] * 4 + [0.6, 0.5, 0.4, 0.3, 0.2, 0.1, 0, 0])
        self.assertEqual({note["action_behavior"] for note in notes[:4]}, {"RANDOM"})
        self.assertEqual({note["action_behavior"] for note in notes[10:]}, {"GREEDY"})

    def test_evaluation_neither_explores_nor_learns_and_the_best_model_is_saved(self):
        learner = tfq.QLearner({**TINY, "epsilon": 1, "learning_rate": 0.02}, STATES, MOVES)
        play_bandit(learner, 150)
        learner.set_as_best_model()
        before = values(learner)
        learner.enter_evaluation()
        for state in range(3):
            self.assertEqual(learner.start(state), (state - 1, {"action_behavior": "GREEDY", "epsilon": 0}))
            self.assertEqual(learner.step(9.0, state, mask=[0, 0, 1])[0], 1)
            learner.end(9.0, 0)
        self.assertEqual(learner.steps, 150)
        self.assertAllEqual(values(learner), before)

        learner.exit_evaluation()
        for episode in range(300):
            action, _ = learner.start(episode % 3)
            learner.end(10.0 * (action == 0), 0)
        folder = Path(self.get_temp_dir())
        learner.save(folder / "best")
        serve = tf.saved_model.load(str(folder / "best")).signatures["serving_default"]
        dtypes = {name: spec.dtype for name, spec in serve.structured_input_signature[1].items()}
        inputs = {"observation": np.arange(3), "action_mask": np.ones([3, 3])}
        self.assertAllEqual(
            serve(**{name: tf.cast(inputs[name], dtypes[name]) for name in inputs})["action"], [-1, 0, 1]
        )
        learner.enter_evaluation()
        self.assertEqual([learner.start(state)[0] for state in range(3)], [0, 0, 0])

        learner.save_parameter_settings(folder / "settings.toml")
        self.assertEqual(tfq.QLearner(folder / "settings.toml", STATES, MOVES).config, learner.config)

    def test_a_model_that_never_saw_a_mask_exports_without_one(self):
        learner = tfq.QLearner(TINY, STATES, MOVES)
        play_bandit(learner, 2)
        learner.save(path := Path(self.get_temp_dir(), "unmasked"))
        serve = tf.saved_model.load(str(path)).signatures["serving_default"]
        self.assertEqual(list(serve.structured_input_signature[1]), ["observation"])

    def test_steps_hidden_by_evaluation_are_not_bridged(self):
        learner = tfq.QLearner({**TINY, "updates_per_round": 0}, Box(0, 9, [1]), MOVES)
        learner.start([0])
        for place in range(1, 8):
            learner.enter_evaluation() if place in (3, 4) else learner.exit_evaluation()
            learner.step(0, [place])
        pairs = learner._parts.learner.updater.replay.get_next(100, 2)[0].observation["observation"][..., 0]
        self.assertEqual(set(map(tuple, pairs.numpy())), {(0, 1), (1, 2), (5, 6)})

    def test_actions_come_in_the_form_of_their_space(self):
        for space in (Box(-2, 2, [2]), Dict(move=MOVES, fire=gymnasium.spaces.MultiBinary(2))):
            self.assertTrue(space.contains(tfq.QLearner(TINY, STATES, space).start(0)[0]))

    def test_misuse_is_named_and_changes_nothing(self):
        learner = tfq.QLearner(TINY, Box(0, 9, [1]), MOVES)
        with self.assertRaisesRegex(TfqError, r"call start\(\) first"):
            learner.step(0, [0])
        learner.start([0])
        for arguments, message in (((np.nan, [1]), "reward"), ((0, [np.inf]), "observation"), ((0, [1, 2]), "shape")):
            with self.assertRaisesRegex(EnvironmentFault, message):
                learner.step(*arguments)
        with self.assertRaisesRegex(TfqError, "mask"):
            learner.step(0, [1], mask=[1, 1])
        learner.end(1, [1])
        self.assertEqual(learner.steps, 1)
        with self.assertRaisesRegex(TfqError, r"call start\(\) first"):
            learner.step(0, [0])

    def test_a_nan_is_refused_in_evaluation_too(self):
        learner = tfq.QLearner(TINY, Box(0, 9, [2]), MOVES)
        learner.enter_evaluation()
        self.assertRaisesRegex(EnvironmentFault, "observation that is NaN", learner.start, [np.nan, np.inf])
        learner.start([0, 0])
        self.assertRaisesRegex(EnvironmentFault, "reward that is NaN", learner.step, np.nan, [0, 0])

    def test_a_lent_policy_is_never_behind_the_updates(self):
        learner = tfq.QLearner(TINY | OVERLAPPED, STATES, MOVES)
        play_bandit(learner, 1)
        variables = learner.policy.variables()
        play_bandit(learner, 23)
        seen = np.concatenate([variable.numpy().ravel() for variable in variables])
        self.assertEqual(learner.updates, 8)
        self.assertAllEqual(seen, values(learner))

    @parameterized.parameters(({},), (OVERLAPPED | {"epsilon": 0},))
    def test_a_checkpoint_goes_on_exactly(self, settings):
        unbroken, loaded = (tfq.QLearner(TINY | settings, STATES, MOVES) for _ in range(2))
        play_bandit(unbroken, 30, mask=[1, 0, 1])
        unbroken.start(1)
        path = Path(self.get_temp_dir(), "state")
        for _ in range(2):
            unbroken.save_checkpoint(path)
        loaded.load_checkpoint(path)
        self.assertEqual((loaded.steps, loaded.updates), (30, unbroken.updates))
        for ours, theirs in zip(loaded._parts.acting(), unbroken._parts.acting(), strict=True):
            self.assertAllEqual(ours, theirs)
        for learner in (unbroken, loaded):
            learner.end(3.0, 2)
            play_bandit(learner, 10)
        self.assertAllEqual(values(loaded), values(unbroken))
        self.assertIn("action_mask", loaded.policy.time_step_spec.observation)

        other = tfq.QLearner(TINY | settings | {"hidden": [5]}, STATES, MOVES)
        self.assertRaisesRegex(TfqError, r"hidden was \[16\] and is now \[5\]", other.load_checkpoint, path)
        self.assertRaisesRegex(TfqError, "not a checkpoint of a QLearner", loaded.save_checkpoint, path.parent)

    def test_a_checkpoint_remembers_a_mask_on_combinations(self):
        first, loaded = (tfq.QLearner(TINY, STATES, gymnasium.spaces.MultiDiscrete([2, 3, 2])) for _ in range(2))
        mask = np.arange(12).reshape(2, 3, 2) == 9
        first.start(0, mask)
        first.save_checkpoint(path := Path(self.get_temp_dir(), "state"))
        loaded.load_checkpoint(path)
        self.assertAllEqual(loaded.start(0, mask)[0], [1, 1, 1])
