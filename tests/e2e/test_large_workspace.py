"""In a large workspace the search for guarded files is repeated only when inotify says so."""

import pytest

from support.sandboxing import under

PRELUDE = """
local function host(command)
  assert(require("moonpool.process").run { "sh", "-ec", command }.exit_code == 0)
end
local function reveals()
  return sh("cat $(find . -name '.env*' ! -path '*/node_modules/*') /dev/null").stdout:find "KEY"
end
for _ = 1, 3 do
  assert(not reveals())
end
"""

CHANGES = {
    "made": "echo KEY > d7/e7/.env.local",
    "renamed": "mv d7/e7/plain d7/e7/.env",
    "linked": "ln d7/e7/plain d8/e8/.envrc",
    "in a new folder": "mkdir -p d1/new/deep; echo KEY > d1/new/deep/.env",
    "out of a skipped folder": "mv node_modules/package d2/e2",
    "in a swapped workspace": "cd ..; w=$OLDPWD; mv $w old; cp -a old $w; echo KEY > $w/d3/.env",
}


def fill(jail):
    for number in range(600):
        (jail.host.cwd / f"d{number // 30}/e{number % 30}").mkdir(parents=True)
    jail.host.write("d7/e7/plain", "KEY")
    jail.host.write("node_modules/package/.env", "KEY")
    jail.host.own(jail.host.root)


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
@under("namespaces")
def test_a_secret_that_appears_between_calls_is_hidden(jail, change):
    fill(jail)
    code = f"{PRELUDE} host [[{change}]] say(not reveals())"
    assert jail.lua(code, workspace=str(jail.host.cwd)) == [True]


@under("namespaces")
def test_only_a_change_that_matters_repeats_the_search(jail):
    fill(jail)
    code = f"""{PRELUDE}
        local function search()
          return require("moonpool.sandbox.workspace.scan").search "{jail.host.cwd}"
        end
        local first = search()
        host "echo more >> d7/e7/plain; touch d1/other; mkdir node_modules/more"
        say(search() == first)
        host "mkdir d1/new"
        local second = search()
        say(second == first)
        host "touch d1/new/.env"
        say(search()["{jail.host.cwd}/d1/new/.env"])"""
    assert jail.lua(code, workspace=str(jail.host.cwd)) == [True, False, "secret"]
