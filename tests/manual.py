"""Reading commands and examples from the manual, so that tests run them as they are written."""

import re

from tests.support import PROJECT


def blocks(text, language):
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.MULTILINE | re.DOTALL)


def manual(heading, name="install"):
    """The commands that a page of the manual gives under this heading."""
    page = (PROJECT / f"docs/{name}.md").read_text()
    (section,) = re.findall(rf"^#+ {re.escape(heading)}\n(.*?)(?=^##+ |\Z)", page, re.MULTILINE | re.DOTALL)
    found = blocks(section, "sh")
    assert found, heading
    return "".join(found)


def policies(page):
    """Each example of a policy, made whole, and with no port that a runtime on this machine may have."""
    examples = (one for one in blocks(page.read_text(), "yaml") if not one.startswith("models:"))
    moved = (re.sub(r"(?<=127\.0\.0\.1:)\d+", "45001", one) for one in examples)
    return [one if "version:" in one else f"version: 1\n{one}" for one in moved]
