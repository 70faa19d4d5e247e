import re

from tests.support import ROOT


def blocks(page, language="python"):
    """The code blocks of a page in docs/."""
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)
