"""Runs the Python examples of the README and of each page of the manual."""

import os
import re
from pathlib import Path

from absl.testing import parameterized

import tfq_policies
from scripts.docs import document_api
from tests import modes

ROOT = Path(__file__).parent.parent
EXAMPLES = {
    page.stem: blocks
    for page in [*ROOT.glob("README.md"), *sorted(ROOT.glob("docs/*.md"))]
    if (blocks := re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE))
}


class DocsTest(modes.TestCase):
    @parameterized.named_parameters((name, name) for name in EXAMPLES)
    def test_examples_run(self, name):
        self.addCleanup(os.chdir, Path.cwd())
        os.chdir(self.get_temp_dir())
        namespace = {"__name__": "__main__"}
        for number, block in enumerate(EXAMPLES[name], start=1):
            exec(compile(block, f"{name}.md, example {number}", "exec"), namespace)

    def test_the_reference_is_whole_and_current(self):
        page = document_api.PAGE.read_text(encoding="utf-8")
        self.assertEqual(page, document_api.page(), "Run scripts/docs/document_api.py.")
        self.assertCountEqual(re.findall(r"^### (\w+)$", page, re.MULTILINE), tfq_policies.__all__)

    def test_links_lead_to_files(self):
        for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
            for target in re.findall(r"\]\(([\w./-]+\.\w+)(?:#.*?)?\)", page.read_text(encoding="utf-8")):
                self.assertTrue((page.parent / target).exists(), f"{page.name} links to {target}")
