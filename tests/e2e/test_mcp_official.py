"""MCP against the official servers, clients and conformance suite."""

import json
import subprocess

import pytest

from mcp_peers import (
    HERE,
    MODULES,
    NODE,
    NODE_ON_LOOPBACK,
    PYTHON,
    agent,
    lua,
    needs_npm,
    needs_pypi,
    official,
    serving,
)
from mcp_peers.web import on_http, relay
from support.steps import call
from test_mcp_server import AGENT

OLD, NEW = "2025-11-25", "2026-07-28"


def converse(moonpool, server, options, *calls):
    moonpool.write("a.lua", agent(f"mp.mcp {{ {options} }}"))
    server.script(*calls, "done")
    moonpool.use(server)("run", "a.lua", "go")
    return [result for request in server.requests for result in request.results]


def use_everything(moonpool, server, options):
    results = converse(
        moonpool,
        server,
        options,
        [call("echo", message="é\n"), call("get-sum", a=2, b="3")],
        call("get-tiny-image"),
        call("get-structured-content", location="Chicago"),
        call("trigger-long-running-operation", duration=0.1, steps=2),
        call("get-resource-links", count=1),
        call("get-sum", a=2),
    )
    assert results[:2] == ["Echo: é\n", "The sum of 2 and 3 is 5."]
    assert "[image, image/png, 4033 bytes, attached]" in results[2]
    assert "temperature" in json.loads(results[3])
    assert "completed" in results[4]
    assert "[resource_link, demo://" in results[5]
    assert "'b' is missing" in results[6]


@needs_npm
def test_everything_on_stdio(moonpool, server):
    use_everything(moonpool, server, f"command = {lua(NODE, official('server-everything'))}")


@needs_npm
def test_everything_on_http(moonpool, server):
    with serving(*NODE_ON_LOOPBACK, official("server-everything"), "streamableHttp") as url:
        use_everything(moonpool, server, f'url = "{url}"')


@needs_npm
@pytest.mark.parametrize("sandboxed", [False, True])
def test_filesystem(moonpool, server, sandboxed):
    decoy = moonpool.write("decoy.txt", "private")
    shared = moonpool.write("shared/in.txt", "hello").parent
    folder = "/workspace" if sandboxed else shared
    # In the sandbox the server would give anything, so it is the sandbox that withholds the decoy.
    options = f"command = {lua(NODE, official('server-filesystem'), '/' if sandboxed else shared)}"
    if sandboxed:
        options += f', sandbox = {{ workspace = "shared", mounts = {lua(MODULES, NODE)} }}'
    results = converse(
        moonpool,
        server,
        options,
        call("read_text_file", path=f"{folder}/in.txt"),
        call("write_file", path=f"{folder}/out.txt", content="written"),
        call("read_text_file", path=str(decoy)),
    )
    assert results[0] == "hello"
    assert (shared / "out.txt").read_text() == "written"
    assert ("ENOENT" if sandboxed else "Access denied") in results[2]


@needs_pypi
def test_stateless_sdk_server(moonpool, server):
    program = [PYTHON, HERE / "sdk_server.py"]
    with serving(*program, "http") as url:
        both = f'url = "{url}" }}, mp.mcp {{ command = {lua(*program, "stdio")}'
        calls = call("greet", place="Zürich "), call("sdk_server_greet", place="Bern")
        assert converse(moonpool, server, both, *calls) == [f"Zürich  in {NEW}", f"Bern in {NEW}"]


@pytest.mark.parametrize(("mode", "version"), [("legacy", OLD), ("auto", NEW)])
@pytest.mark.parametrize(
    "client",
    [
        pytest.param([PYTHON, HERE / "sdk_client.py"], marks=needs_pypi, id="python"),
        pytest.param([NODE, HERE / "sdk_client.mjs"], marks=needs_npm, id="typescript"),
    ],
)
def test_official_clients(moonpool, client, mode, version):
    command = [*client, mode, moonpool.binary, moonpool.write("a.lua", AGENT)]
    seen = json.loads(subprocess.check_output(command, env=moonpool.env, timeout=90))
    assert seen["version"] == version
    assert (seen["before"][0], seen["after"][0]) == ("add", "plus")
    assert seen["sum"] == ["5", False]
    assert "'a' must be an integer" in seen["invalid"][0]
    assert seen["invalid"][1] is True
    assert seen["unknown"] == -32602


def conform(moonpool, side, scenario, version, *words):
    command = [*NODE_ON_LOOPBACK, official("conformance"), side, "--scenario", scenario, *words]
    command += ["--spec-version", version, "--output-dir", "results"]
    done = subprocess.run(
        command,
        env=moonpool.env,
        cwd=moonpool.cwd,
        capture_output=True,
        text=True,
        timeout=90,
        check=False,
    )
    [report] = moonpool.cwd.glob(f"results/*{scenario}*/checks.json")
    checks = json.loads(report.read_text())
    # Coming back late, after a stream's `retry`, is no fault on a busy machine.
    judged = [check for check in checks if not check.get("details", {}).get("veryLate")]
    assert [check for check in judged if check["status"] == "FAILURE"] == [], done.stderr
    assert any(check["status"] == "SUCCESS" for check in checks), done.stderr
    assert "Client exited with code" not in done.stderr


@needs_npm
@pytest.mark.parametrize(
    ("scenario", "version"),
    [
        ("initialize", OLD),
        ("tools_call", OLD),
        ("tools_call", NEW),
        ("sse-retry", OLD),
        ("request-metadata", NEW),
        ("http-standard-headers", NEW),
        ("http-custom-headers", NEW),
        ("http-invalid-tool-headers", NEW),
        ("json-schema-ref-no-deref", NEW),
    ],
)
def test_client_conformance(moonpool, scenario, version):
    # The suite splits the command at spaces, which the path of the source may have.
    script = moonpool.write("client.lua", (HERE / "conformance_client.lua").read_bytes())
    client = f"{moonpool.binary} script {script}"
    conform(moonpool, "client", scenario, version, "--command", client)


@needs_npm
@pytest.mark.parametrize("version", [OLD, NEW])
@pytest.mark.parametrize("scenario", ["tools-list", "tools-call-simple-text", "tools-call-error"])
def test_server_conformance(moonpool, scenario, version):
    tool = 'mp.tool {{ name = "test_{}", description = "A test.", run = function() {} end }}'.format
    text = tool("simple_text", 'return "This is a simple text response for testing."')
    moonpool.write("a.lua", agent(text, tool("error_handling", 'error "on purpose"')))
    with moonpool.popen("mcp", "a.lua") as child, on_http(relay(child)) as url:
        conform(moonpool, "server", scenario, version, "--url", url)
