import os
import subprocess
import sys
import tempfile
from pathlib import Path
from unittest import mock

from tests.training import runs
from tfq_policies.xla import compile_cache

PROGRAM = """
import os, tfq_policies as tfq
small = dict(hidden=[4], dueling=False, double=False, layer_norm=False)
small |= dict(td_lambda="off", n_step=1, normalize_observations=False, normalize_rewards=False, epsilon=0.5)
result = tfq.train("CartPole-v1", steps=12, learning_starts=4, steps_per_round=1, eval_steps=0, seed={}, **small)
print(os.environ.get("TF_XLA_FLAGS"), sum(float(abs(each.numpy()).sum()) for each in result.policy.variables()))
"""


def entry(number):
    return f"xla_compile_cache__{number}.pb"


class CompileCacheTest(runs.RunTest):
    def cache(self, setup="a"):
        links = Path(tempfile.mkdtemp(dir=self.scratch))
        cache = compile_cache.CompileCache(self.scratch / "cache", setup, links)
        cache.offer()
        return cache, links

    def store(self, *numbers):
        cache, links = self.cache()
        for number in numbers:
            (links / entry(number)).write_text("code")
        cache.keep()
        return links

    def test_an_entry_is_offered_only_under_the_same_setup_and_from_a_private_folder(self):
        self.assertEmpty(list(self.store(1).iterdir()))
        self.assertEqual((self.cache()[1] / entry(1)).read_text(), "code")
        self.assertEmpty(list(self.cache("b")[1].iterdir()))
        (own,) = (self.scratch / "cache").iterdir()
        own.chmod(0o777)
        self.assertEmpty(list(self.cache()[1].iterdir()))

    def test_the_entries_read_least_lately_make_room(self):
        self.store(1, 2)
        os.utime(next(self.scratch.glob(f"cache/*/{entry(2)}")), (0, 0))
        with mock.patch.object(compile_cache, "_MOST_BYTES", 8):
            self.store(3)
        self.assertCountEqual([path.name for path in self.scratch.glob("cache/*/*")], [entry(1), entry(3)])

    def test_a_cache_that_cannot_be_written_is_passed_over(self):
        (self.scratch / "cache").write_text("a file")
        self.assertEmpty(list(self.store(1).iterdir()))
        self.assertEqual((self.scratch / "cache").read_text(), "a file")

    def test_a_run_with_another_seed_compiles_nothing_again(self):
        def run(seed):
            variables = os.environ | {"TFQ_POLICIES_CACHE": str(self.scratch)}
            flags, weights = subprocess.check_output(
                [sys.executable, "-c", PROGRAM.format(seed)], env=variables
            ).split()
            self.assertEqual(flags, b"None")
            return weights, {path: path.stat().st_ino for path in self.scratch.glob("*/*.pb")}

        (weights, entries), (other_weights, later_entries) = run(0), run(1)
        self.assertGreater(max(path.stat().st_size for path in entries), 50_000)
        self.assertEqual(later_entries, entries)
        self.assertNotEqual(other_weights, weights)
