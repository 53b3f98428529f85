"""The official JSON Schema test suite, as Debian installs it. MOONPOOL_SCHEMA_SUITE may name the
folder of another draft or a later edition."""

import json
import os
from pathlib import Path

import pytest

INSTALLED = "/usr/share/json-schema-test-suite/tests/draft7"
SUITE = Path(os.environ.get("MOONPOOL_SCHEMA_SUITE", INSTALLED))

# Each schema is loaded as an author's, and each value is checked both strictly and as a call's.
RUNNER = """
    local Work = require "moonpool.define.schema.work"
    local compile = require "moonpool.define.schema.compile"
    local json = require "moonpool.json"
    local params = require "moonpool.define.params"
    local schema = require "moonpool.define.schema"
    local survey = require "moonpool.define.schema.survey"
    local validate = require "moonpool.define.schema.validate"
    local warnings = require "moonpool.base.warnings"

    for _, group in ipairs(json.decode(io.read "a")) do
      local is_plain = type(group.schema) == "table" and next(group.schema)
      local rules = params.schema(is_plain and group.schema or { allOf = { group.schema } }, "it")
      local node, said = compile(survey(rules))[rules], table.concat(warnings.take(), "\\n")
      for _, case in ipairs(group.tests) do
        local _, problem = schema.conform(case.data, rules)
        print(json.encode {
          name = group.description .. ": " .. case.description,
          valid = case.valid,
          fits = not validate.faults(case.data, node, Work.new()),
          accepted = not problem,
          warned = said:find "not checked" ~= nil,
        })
      end
    end
"""

# Neither is about a keyword that we claim.
OTHER_RULES = (
    "ref overrides any sibling keywords",  # Until 2019. We follow the later drafts.
    "$ref prevents a sibling $id",  # Likewise.
    "schema that uses custom metaschema",
)


def test_every_keyword_agrees_with_the_suite_or_is_warned_of(moonpool):
    if not SUITE.is_dir():
        pytest.skip("json-schema-test-suite is not installed")
    groups = [g for path in sorted(SUITE.glob("*.json")) for g in json.loads(path.read_bytes())]
    lines = moonpool.script(RUNNER, input=json.dumps(groups)).stdout.splitlines()
    cases = [json.loads(line) for line in lines]
    claimed = [c for c in cases if not c["warned"] and not c["name"].startswith(OTHER_RULES)]
    repaired = [c for c in claimed if c["accepted"] and not c["valid"]]
    print(f"{len(cases)} cases, {len(claimed)} of keywords that we claim, {len(repaired)} repaired")
    assert len(claimed) > len(cases) / 2
    assert [c["name"] for c in claimed if c["fits"] != c["valid"]] == []
    assert [c["name"] for c in claimed if c["valid"] and not c["accepted"]] == []
