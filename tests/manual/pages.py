"""Code and commands, as the manual prints them."""

import re
import shlex

from tests.support import ROOT

PAGES = ["../README.md", *sorted(path.name for path in (ROOT / "docs").glob("*.md"))]


def blocks(page, language="python"):
    """The code blocks of a page in docs/."""
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)


def commands(page):
    """The arguments of each `lsegment` call, a job script's included."""
    lines = "".join(blocks(page, "sh")).replace("\\\n", " ").splitlines()
    calls = (re.sub(r".*python jobs/segment_dataset.py", "lsegment segment", line) for line in lines)
    return [shlex.split(call, comments=True)[1:] for call in calls if call.startswith("lsegment ")]
