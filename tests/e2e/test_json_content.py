"""A model sends a JSON file's value where its text is wanted."""

from support.steps import call

AGENT = """
    local mp = require "moonpool"
    return mp.agent { tools = { mp.tools.write_file() } }
"""


def test_the_file_has_the_models_own_order_and_numbers(moonpool):
    moonpool.write("a.lua", AGENT)
    (moonpool.cwd / "w").mkdir()
    content = '{\n  "name": "x",\n  "b": 1.10,\n  "a": [1e3, {}]\n}'
    arguments = f'{{"path": "package.json", "content": {content}}}'
    moonpool("tool", "a.lua", "write_file", arguments, "--workspace", "w")
    assert (moonpool.cwd / "w/package.json").read_text() == content


def test_from_a_model_and_only_for_json(moonpool, server):
    moonpool.write("a.lua", AGENT)
    (moonpool.cwd / "w").mkdir()
    paths = ("a.json", "a.py")
    server.script([call("write_file", path=p, content={"z": 1, "a": 2}) for p in paths], "Done.")
    moonpool.use(server)("run", "a.lua", "Go", "--workspace", "w")
    assert (moonpool.cwd / "w/a.json").read_text() == '{"z": 1, "a": 2}'
    assert "'content' must be a string" in server.requests[1].results[1]
    assert not (moonpool.cwd / "w/a.py").exists()
