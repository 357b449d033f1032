import os
import warnings
from pathlib import Path
from unittest import mock

import minari
import numpy as np
from absl.testing import parameterized
from gymnasium import spaces

from tests import modes
from tfq_policies.data.sources import read_log
from tfq_policies.errors import DataError


def arrays(**changes):
    return {
        "observations": np.arange(5.0)[:, None],
        "actions": np.array([0, 1, 0, 1, 1]),
        "rewards": np.array([1.0, 2, 3, 4, 5]),
        "terminations": np.array([0, 1, 0, 0, 0]),
        "truncations": np.array([0, 0, 0, 1, 0]),
    } | changes


class ArraysTest(modes.TestCase):
    def test_an_npz_file_may_nest_its_observation(self):
        given = arrays(action_masks=np.ones((5, 3)))
        given |= {"observations/place": np.array([0, 4, 2, 1, 1]), "observations/speed": given.pop("observations")}
        np.savez(path := Path(self.get_temp_dir(), "log.npz"), **given)
        log = read_log(path)
        self.assertEqual(log.observation_space["place"], spaces.Discrete(5))
        self.assertEqual(log.action_space, spaces.Discrete(3))
        self.assertAllEqual(log.returns, [3, 7, 5])

    def test_a_last_observation_is_used_only_where_its_mask_is_known(self):
        masks = np.array([[1, 1], [0, 1], [1, 0], [1, 1], [1, 1]])
        log = read_log(arrays(next_observations=np.array([[1.0], [9], [3], [2], [9]]), action_masks=masks))
        self.assertAllEqual(log.observations[:, 0], [0, 1, 2, 3, 2, 4])
        self.assertAllEqual(log.action_masks[4], [True, False])
        self.assertAllEqual(log.is_transition, [True, True, True, True, False, False])

    @parameterized.parameters(
        ({"rewards": np.array([0, 0, np.nan, 0, np.inf])}, "Index 2: rewards has a missing .* first of 2"),
        ({"rewards": [0, None, 0, 0, 0]}, "Index 1: rewards has a missing value"),
        ({"action_masks": np.eye(2)[[0, 1, 0, 0, 1]]}, "Index 3: the action is 1, which its mask forbids"),
        ({"action_masks": np.full((5, 2), -np.inf)}, "must be true or false"),
        ({"action_masks": np.ones((5, 2)), "actions": np.array([0, 1, 5, 0, 0])}, "Index 2: the action is 5"),
        ({"actions": np.zeros(4)}, r"actions has shape \(4,\)"),
        ({"masks": np.ones((5, 2))}, "unknown key 'masks'"),
    )
    def test_a_refusal_names_its_cause(self, changes, message):
        with self.assertRaisesRegex(DataError, message):
            read_log(arrays(**changes))

    def test_a_pickle_is_not_loaded(self):
        np.savez(path := Path(self.get_temp_dir(), "pickled.npz"), **arrays(rewards=np.array([{}] * 5)))
        with self.assertRaisesRegex(DataError, "not an .npz file of plain arrays"):
            read_log(path)

    def test_streams_hold_each_frame_once_and_keep_episodes_whole(self):
        self.assertAllEqual(read_log(arrays()).streams(2), [[0, 4], [1, -1], [2, -1], [3, -1]])

    def test_a_minari_data_set_by_its_id(self):
        episode = minari.data_collector.EpisodeBuffer(
            observations=[3, 1, 2],
            actions=[0, 1],
            rewards=[1.0, 2.0],
            terminations=[False, False],
            truncations=[False, True],
            infos={"action_mask": np.array([[1, 0, 1], [1, 1, 0], [0, 0, 1]], np.int8)},
        )
        with mock.patch.dict(os.environ, MINARI_DATASETS_PATH=self.get_temp_dir()), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            minari.create_dataset_from_buffers(
                "shop/small-v0", [episode], observation_space=spaces.Discrete(9), action_space=spaces.Discrete(3)
            )
            log = read_log("shop/small-v0")
        self.assertAllEqual(log.observations, [3, 1, 2])
        self.assertAllEqual(log.action_masks[2], [False, False, True])
        self.assertEqual(log.observation_space, spaces.Discrete(9))
