"""The JSON Schema accepts the suite and the manual's programs, and rejects common mistakes."""

import json
import re
import unittest
from pathlib import Path

from jsonschema import Draft202012Validator

ROOT = Path(__file__).parent.parent
SCHEMA = json.loads((ROOT / "program/program.schema.json").read_text())
VALIDATOR = Draft202012Validator(SCHEMA)
EXAMPLES = re.findall(r"```json\n(.*?)```", (ROOT / "docs/programs.md").read_text(), re.DOTALL)


class SchemaTest(unittest.TestCase):
    def test_accepts_programs(self) -> None:
        Draft202012Validator.check_schema(SCHEMA)
        for text in EXAMPLES:
            VALIDATOR.validate(json.loads(text))
        for path in ROOT.glob("cases/**/*.json"):
            with self.subTest(path):
                text = re.sub(r"^\s*//.*", "", path.read_text(), flags=re.MULTILINE)
                VALIDATOR.validate(json.loads(text))

    def test_rejects_mistakes(self) -> None:
        for right, wrong in [('"in"', '"inputs"'), ("f32[n]", "float[n]"), ('"data"', '"values"')]:
            self.assertFalse(VALIDATOR.is_valid(json.loads(EXAMPLES[0].replace(right, wrong))))


if __name__ == "__main__":
    unittest.main()
