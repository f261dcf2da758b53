"""Draw the README's model again: python tools/build_readme_picture.py"""

import re
from pathlib import Path

ROOT = Path(__file__).parent.parent

if __name__ == "__main__":
    scope = {}
    exec(re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(encoding="utf-8"), re.DOTALL)[0], scope)
    scope["lda"].diagram().save(ROOT / "docs" / "images" / "lda.svg")
