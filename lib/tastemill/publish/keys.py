"""Names that publishers and readers agree on."""

import re

PLAIN_FAMILY = "d"
LEVEL_FAMILIES = ["l1", "l2", "l3", "l4", "l5"]
MAX_ROW_BYTES = 32_767  # in HBase
EVERYONE = "all"  # the one key of category_popularity


def split(name: str) -> list[str]:
    r"""The parts of `category|attribute|value`, in which `|` and `\` stand behind a backslash."""
    return [re.sub(r"\\([\\|])", r"\1", part) for part in re.findall(r"(?s)(?:\\.|[^\\|])+", name)]
