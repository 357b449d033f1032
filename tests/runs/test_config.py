import copy
import dataclasses
import math
import pickle
import re
from pathlib import Path

import numpy as np
from absl.testing import parameterized

import tfq_policies
from scripts.docs import document_settings
from tests import modes
from tfq_policies import Config
from tfq_policies.errors import ConfigError
from tfq_policies.runs import settings

ROOT = Path(__file__).parents[2]
TEXT = '# Réglages\nsteps = 100000\nhidden = [8, 4]\nepsilon = [1, 0.1, 5000]\nloss = "squared"\n'
MEANT = Config(steps=100_000, hidden=(8, 4), epsilon=(1.0, 0.1, 5_000), loss="squared")


class ConfigTest(modes.TestCase):
    def load(self, content):
        path = Path(self.get_temp_dir(), "mes réglages.toml")
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return Config.load(path)

    @parameterized.named_parameters(
        ("plain", TEXT),
        ("crlf", TEXT.replace("\n", "\r\n")),
        ("byte_order_mark", TEXT.encode("utf-8-sig")),
        ("exponents", TEXT.replace("100000", "1e5").replace("5000", "5e3")),
        ("quoted_number", TEXT.replace("100000", '"1e5"')),
        ("comments", TEXT.replace("\n", "  # why\n\n")),
        ("named_schedule", TEXT.replace("[1, 0.1, 5000]", "{start = 1, end = 0.1, length = 5_000}")),
    )
    def test_reads_files_as_people_save_them(self, content):
        config = self.load(content)
        self.assertEqual(config, MEANT)
        self.assertEqual((type(config.steps), type(config.epsilon[2])), (int, int))

    @parameterized.parameters(
        (TEXT.encode("utf-16"), "is not UTF-8"),
        ("seed = 1\nsteps: 5", "not valid TOML.*line 2"),
        ("steps = 1\nsteps = 2\n", "not valid TOML.*line 2"),
        ("steps =\N{NO-BREAK SPACE}5", r"not valid TOML.*'steps =\\xa05'"),
        ("learningrate = 0.1", "Unknown setting 'learningrate'. Did you mean 'learning_rate'"),
        ("GAMMA = 0.1", "Did you mean 'gamma'"),
        ("[train]\nsteps = 5", r"\[train\] heading"),
        ("gamma = 1.5", "gamma must be between 0 and 1, but is 1.5"),
        ("gamma = nan", "gamma must be between 0 and 1"),
        ("learning_rate = inf", "learning_rate must be"),
        ("steps = -1", "steps must be 0 or more"),
        ("steps = 1.5", "steps must be a whole number"),
        ("steps = true", "steps must be a whole number"),
        ("hidden = [8, 0]", "hidden must be 1 or more"),
        ("epsilon = [2, 0, 10]", "epsilon must be between 0 and 1"),
        ("epsilon = [1, 0, -1]", "length of the schedule epsilon"),
        ("epsilon = [1, 0]", r"a number or \[start, end, length\]"),
        ("target_update_tau = 0", "above 0 and at most 1"),
        ("loss = 'hubert'", "'huber' or 'squared', but is 'hubert'"),
        ("v_min = 5\nv_max = 5", "v_min must be below v_max"),
        ("network_args = {width = 1}", "network_args is set, but network is not"),
    )
    def test_names_the_file_and_the_cause(self, content, message):
        with self.assertRaisesRegex(ConfigError, f"réglages.toml.*{message}"):
            self.load(content)

    def test_names_a_missing_file(self):
        with self.assertRaisesRegex(ConfigError, "Cannot read nowhere.toml: No such file"):
            Config.load("nowhere.toml")

    @parameterized.parameters(
        ("steps=1e5", 100_000),
        (" steps = 1_000 ", 1_000),
        ("seed=007", 7),
        ("gamma=.9", 0.9),
        ("double=False", False),
        ("xla=False", False),
        ("head=c51", "c51"),
        ("hidden=[8,4]", (8, 4)),
        ("hidden=8,4", (8, 4)),
        ("hidden=(8,4)", (8, 4)),
        ("hidden=8", (8,)),
        ("hidden=[]", ()),
        ("network=nets.mine:Net", "nets.mine:Net"),
    )
    def test_reads_assignments_as_people_type_them(self, text, expected):
        key, value = settings.parse_assignment(text)
        self.assertEqual(getattr(Config(**{key: value}), key), expected)

    @parameterized.parameters("steps=100,000", "gamma=0,9", "epsilon=0,1", "steps", "steps=")
    def test_refuses_an_ambiguous_assignment(self, text):
        with self.assertRaisesRegex(ConfigError, text.partition("=")[0]):
            Config(**dict([settings.parse_assignment(text)]))

    def test_takes_numpy_values(self):
        config = Config(seed=np.int64(3), hidden=np.array([8, 4]), epsilon=(np.float32(1), 0, np.int32(9)))
        self.assertEqual(config, Config(seed=3, hidden=(8, 4), epsilon=(1, 0, 9)))

    def test_survives_pickling_copying_and_saving(self):
        config = MEANT.replace(network="nets:Net", network_args={"sizes": [1, 2]}, conv=[[4, 3, 1]], xla=False)
        path = Path(self.get_temp_dir(), "saved.toml")
        config.save(path)
        for twin in (pickle.loads(pickle.dumps(config)), copy.copy(config), copy.deepcopy(config), Config.load(path)):
            self.assertEqual(twin, config)
            self.assertEqual(hash(twin), hash(config))
        self.assertEqual(Config.load(path).stop_return, math.inf)

    def test_is_frozen_and_checks_each_change(self):
        with self.assertRaises(dataclasses.FrozenInstanceError):
            MEANT.steps = 1
        with self.assertRaisesRegex(ConfigError, "Did you mean 'steps'"):
            MEANT.replace(step=1)
        with self.assertRaisesRegex(ConfigError, "n_step must be between 1 and 256"):
            MEANT.replace(n_step=0)

    def test_stores_a_function_as_its_import_path(self):
        self.assertEqual(Config(preprocessor=copy.copy).to_dict()["preprocessor"], "copy:copy")

    def test_a_preset_serves_each_form_of_its_id(self):
        preset = Config.load(Path(tfq_policies.__file__).parent / "runs/presets/Beacon-v0.toml")
        for env_id in ("Beacon-v0", "xla/Beacon-v0"):
            self.assertEqual(Config.for_task(env_id), preset)
        self.assertEqual(Config.for_task("Mine-v0"), Config())

    def test_every_shipped_file_loads(self):
        paths = [*ROOT.glob("tfq_policies/runs/presets/*.toml"), *ROOT.glob("scripts/speed/workloads/*.toml")]
        self.assertNotEmpty(paths)
        for path in paths:
            self.assertNotEqual(Config.load(path), Config())

    def test_another_librarys_name_for_a_key_leads_to_ours(self):
        for theirs, ours in (("lr", "learning_rate"), ("buffer_size", "replay_capacity")):
            with self.assertRaisesRegex(ConfigError, f"Did you mean '{ours}'"):
                Config(**{theirs: 1})

    def test_the_manual_lists_every_setting(self):
        page = (ROOT / "docs/settings.md").read_text(encoding="utf-8")
        self.assertEqual(page, document_settings.updated(page), "Run scripts/docs/document_settings.py.")
        listed = re.findall(r"^\| `(\w+)` \|", page, re.MULTILINE)
        self.assertEqual(listed, [field.name for field in dataclasses.fields(Config)])
