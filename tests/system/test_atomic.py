import errno
import signal
import subprocess
import sys
from pathlib import Path
from unittest import mock

from absl.testing import parameterized

from tests import modes
from tfq_policies.errors import RunFolderError
from tfq_policies.system import atomic

KILLED_WRITER = """
import os, pathlib, signal, sys
from tfq_policies.system import atomic

def die(*_):
    os.kill(os.getpid(), signal.SIGKILL)

if sys.argv[2] == "between_renames":
    atomic._exchange = lambda *_: False
    rename = pathlib.Path.rename
    pathlib.Path.rename = lambda source, target: die(rename(source, target))
with atomic.replacing(sys.argv[1]) as new:
    new.mkdir()
    (new / "data").write_text("new")
    if sys.argv[2] == "writing":
        die()
"""


def write(path, text):
    with atomic.replacing(path) as new:
        new.mkdir()
        (new / "data").write_text(text)


class AtomicTest(modes.TestCase):
    def setUp(self):
        super().setUp()
        self.parent = Path(self.get_temp_dir())
        self.path = self.parent / "café [1]"

    def assert_holds_only(self, text):
        self.assertEqual((self.path / "data").read_text(), text)
        self.assertEqual(list(self.parent.iterdir()), [self.path])

    @parameterized.parameters(atomic._exchange, lambda *_: False)
    def test_replaces_a_folder(self, exchange):
        write(self.path, "old")
        with mock.patch.object(atomic, "_exchange", exchange):
            write(self.path, "new")
        self.assert_holds_only("new")

    def test_a_file_stays_whole_until_the_block_ends(self):
        self.path.write_text("old")
        with atomic.replacing(self.path) as new:
            new.write_text("new")
            self.assertEqual(self.path.read_text(), "old")
        self.assertEqual(self.path.read_text(), "new")

    def test_a_full_disk_is_named_and_loses_nothing(self):
        write(self.path, "old")
        with self.assertRaisesRegex(RunFolderError, "No space left"), atomic.replacing(self.path) as new:
            new.mkdir()
            raise OSError(errno.ENOSPC, "No space left on device")
        self.assert_holds_only("old")

    def test_a_file_never_replaces_a_folder(self):
        write(self.path, "old")
        with self.assertRaisesRegex(RunFolderError, "directory"), atomic.replacing(self.path) as new:
            new.write_text("new")
        self.assert_holds_only("old")

    @parameterized.parameters("writing", "between_renames")
    def test_a_killed_writer_loses_nothing(self, moment):
        write(self.path, "old")
        child = subprocess.run([sys.executable, "-c", KILLED_WRITER, self.path, moment], check=False)
        self.assertEqual(child.returncode, -signal.SIGKILL)
        atomic.recover(self.path)
        self.assert_holds_only("old")

    def test_a_live_writer_is_left_alone(self):
        with atomic.replacing(self.path) as new:
            new.mkdir()
            (new / "data").write_text("slow")
            write(self.path, "quick")
        self.assert_holds_only("slow")

    def test_a_link_is_followed(self):
        write(self.path, "old")
        link = self.parent / "link"
        link.symlink_to(self.path)
        self.addCleanup(link.unlink)  # TensorFlow cannot delete a folder that holds one.
        write(link, "new")
        self.assertTrue(link.is_symlink())
        self.assertEqual((self.path / "data").read_text(), "new")
