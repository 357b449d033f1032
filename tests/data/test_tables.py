import io
import re
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import tree
from absl.testing import parameterized
from gymnasium import spaces

from tests import modes
from tfq_policies.data.columns import Columns
from tfq_policies.data.sources import describe, read_log
from tfq_policies.errors import DataError, TfqError
from tfq_policies.system import memory

CLEAN = """\
episode,step,stock,price,weather,action,reward,done,mask_hold,mask_buy,mask_sell
1,0,3,1234.5,sunny,buy,-1.25,0,1,1,1
1,1,4,2.125,café,sell,2500.75,0,1,0,1
1,2,3,0.5,rain,hold,0,1,1,1,1
2,0,0,17.25,sunny,hold,0.5,0,1,1,0
2,1,0,3.5,rain,buy,-3.5,0,1,1,0
"""
LINES = CLEAN.splitlines(keepends=True)
GERMAN = CLEAN.replace(",", ";").replace(".", ",")


def frame():
    return pd.read_csv(io.StringIO(CLEAN))


def contents(log):
    arrays = (log.observations, log.action_masks, log.actions, log.rewards, log.terminations, log.is_first)
    return [leaf.tolist() for leaf in tree.flatten(arrays)], dict(log.labels)


class TablesTest(modes.TestCase):
    def read(self, text, encoding="utf-8", **columns):
        path = Path(self.get_temp_dir(), "log.csv")
        path.write_bytes(text.encode(encoding))
        return read_log(path, Columns(**columns))

    def test_a_clean_table(self):
        log = self.read(CLEAN)
        self.assertEqual(
            log.labels, {"actions": ("buy", "hold", "sell"), "observations/weather": ("café", "rain", "sunny")}
        )
        self.assertAllEqual(log.actions, [0, 2, 1, 1, 0])
        self.assertAllEqual(log.action_masks[[1, 3]], [[False, True, True], [True, True, False]])
        self.assertAllEqual(log.observations["price"], [1234.5, 2.125, 0.5, 17.25, 3.5])
        self.assertAllEqual(log.returns, [2499.5, -3])
        # The second episode was cut off, so nobody knows where its last step led.
        self.assertAllEqual(log.is_transition, [True, True, True, True, False])
        self.assertIn("1 terminated, 1 truncated", describe(log))

    @parameterized.named_parameters(
        ("semicolons_and_decimal_commas", GERMAN),
        ("thousands_with_decimal_commas", GERMAN.replace("1234,5", "1.234,5")),
        ("thousands", CLEAN.replace("2500.75", '"2,500.75"')),
        ("quoted_decimal_commas", re.sub(r"(-?\d+)\.(\d+)", r'"\1,\2"', CLEAN)),
        ("tabs_in_utf_16", CLEAN.replace(",", "\t"), "utf-16"),
        ("byte_order_mark", CLEAN, "utf-8-sig"),
        ("windows", CLEAN.replace("\n", "\r\n"), "cp1252"),
        ("title", "Sales; all shops\n\n" + GERMAN),
        ("blank_rows", "".join([*LINES[:3], "\n,,,,,,,,,,\n", *LINES[3:], "\n"])),
        ("two_files_joined", "".join([*LINES[:4], LINES[0], *LINES[4:]])),
        ("interleaved", "".join(LINES[row] for row in (0, 5, 2, 1, 4, 3))),
        ("words_for_flags", CLEAN.replace(",1,1,1,1\n", ",TRUE,true,yes,1\n")),
        ("spaces", CLEAN.replace(",", " , ")),
        ("capitals", CLEAN.replace("action,reward,done", "Action,REWARD,Done")),
        ("an_index", frame().to_csv()),
    )
    def test_a_table_as_people_save_it_gives_the_clean_result(self, *text_and_encoding):
        self.assertEqual(contents(self.read(*text_and_encoding)), contents(self.read(CLEAN)))

    @parameterized.parameters(
        (CLEAN.replace("2.125", ""), "Row 3: the column 'price' has no value"),
        ("Title\n\n" + CLEAN.replace("\n2,0", "\n\n2,0").replace("17.25", "#DIV/0!"), "Row 8: .* has '#DIV/0!'"),
        (CLEAN.replace("café,sell", "café,buy"), "Row 3: the action is 'buy', which its mask forbids"),
        ("".join(LINES[row] for row in (0, 5, 2, 1)).replace("sell,2", "buy,2"), "Row 3: the action is 'buy'"),
        (CLEAN.replace("rain,buy", "Rain,buy").replace("café", "rain"), "Row 6: .*'Rain', which other rows spell"),
        (CLEAN.replace("2,1,0,3.5", "2,0,0,3.5"), "Row 6: the column 'step' has '0' a second time"),
        (CLEAN.replace("hold,0,1", "hold,0,2"), "Row 4: the column 'done' .* must be true or false"),
        (CLEAN.replace("1,1,4,", '1,1,"4,000",'), "Row 3: the column 'stock' has '4,000'"),
        (CLEAN.replace("reward", "profit"), "No column is called 'reward'. Name it with --reward"),
        (CLEAN.replace("price", "stock"), "Two columns are called 'stock'"),
        (CLEAN.replace("mask_buy", "mask_get"), "has the action 'buy', but none of the mask columns"),
        (CLEAN.replace("2.125", "2,125"), "does not fit its header"),
        (LINES[0], "no steps"),
        ("", "is empty"),
    )
    def test_a_refusal_names_its_cause(self, text, message):
        with self.assertRaisesRegex(DataError, message):
            self.read(text)

    def test_a_data_frame_and_parquet_give_what_csv_does(self):
        frame().to_parquet(path := Path(self.get_temp_dir(), "log.parquet"))
        for data in (frame(), frame().set_index(["episode", "step"]), path):
            self.assertEqual(contents(read_log(data)), contents(self.read(CLEAN)))

    def test_options_name_the_columns(self):
        text = CLEAN.replace("action,reward", "Move,Net profit").replace("mask_", "may ")
        log = self.read(text, action="move", reward="net profit", mask="may*", observation="price,stock")
        self.assertAllEqual(log.observations[:2], [[1234.5, 3], [2.125, 4]])
        self.assertEqual(contents(log)[0][1:], contents(self.read(CLEAN))[0][3:])
        self.assertEqual(self.read(CLEAN, category="stock").labels["observations/stock"], ("0", "3", "4"))

    def test_dates_order_the_rows_unless_they_are_in_doubt(self):
        table = frame().assign(step=["13/01/2026", "01/02/2026", "02/02/2026", "31/12/2025", "01/01/2026"])
        self.assertEqual(contents(read_log(table[::-1])), contents(read_log(frame())))
        with self.assertRaisesRegex(DataError, "day and month are in doubt"):
            read_log(table.assign(step=["02/01/2026", "01/02/2026", "03/03/2026", "01/01/2026", "02/02/2026"]))

    def test_next_columns_are_no_observation_and_end_a_truncated_episode(self):
        table = pd.DataFrame({"x": [1, 2, 7], "next_x": [2, 3, 8], "action": [-1, 0, -1], "reward": [1, 2, 3]})
        log = read_log(table)
        self.assertAllEqual(log.observations, [[1], [2], [3], [7], [8]])
        self.assertAllEqual(log.is_step, [True, True, False, True, False])
        self.assertEqual(log.action_space, spaces.Discrete(2, start=-1))

    def test_several_actions_have_a_mask_each_and_cells_may_be_lists(self):
        table = pd.DataFrame({"state": [np.array([1, 2]), np.array([3, 4])], "price": [9.5, 4.5], "size": ["S", "L"]})
        log = read_log(table.assign(reward=0, mask_size_S=1, mask_size_L=[0, 1]), Columns(action="price,size"))
        self.assertAllEqual(log.observations, [[1, 2], [3, 4]])
        self.assertEqual(log.labels, {"actions/price": (4.5, 9.5), "actions/size": ("L", "S")})
        self.assertAllEqual(log.action_masks["size"], [[False, True], [True, True]])

    def test_mask_columns_name_actions_that_share_a_prefix_or_were_never_taken(self):
        masks = dict.fromkeys(("can_go_left", "can_go_right", "can_go_far_left"), 1)
        table = pd.DataFrame({"x": 0, "action": ["Go left", "Go right"], "reward": 0} | masks)
        self.assertEqual(
            read_log(table, Columns(mask="can_*")).labels["actions"], ("Go left", "Go right", "go_far_left")
        )

    def test_a_countdown_is_not_taken_for_the_time(self):
        table = frame().assign(step=[3, 2, 1, 3, 2])
        for data in (table, table.drop(columns="episode").assign(done=0)):
            with self.assertRaisesRegex(DataError, "'step' seems to run backwards"):
                read_log(data)
        self.assertAllEqual(read_log(table, Columns(time="")).observations["step"], table.step)

    def test_a_file_larger_than_memory_is_refused(self):
        with mock.patch.object(memory, "available", lambda: 100), self.assertRaisesRegex(TfqError, "of memory"):
            self.read(CLEAN)
