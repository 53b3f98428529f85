"""What code_interpreter takes from a notebook: its syntax, display, and modules that change."""

import re

from support.steps import call
from support.tools import use


def cells(moonpool, *codes, options=""):
    calls = [call("code_interpreter", code=code) for code in codes]
    return use(moonpool, f"tools.code_interpreter {{ {options} }}", *calls)


def check(moonpool, *cases):
    """Each cell's output, apart from the summaries of variables and files."""
    outputs = cells(moonpool, *(code for code, _ in cases))
    outputs = [re.sub(r"\[(variables|files): .*\n?|\[no output\]", "", each) for each in outputs]
    outputs = [re.sub(r"[\d.e+]+ [mµn]?s\b", "TIME", each) for each in outputs]
    assert [(code, output) for (code, _), output in zip(cases, outputs)] == [*cases]


def test_magics_and_shell_commands(moonpool):
    timing = "CPU times: total: TIME\nWall time: TIME\n"
    check(
        moonpool,
        ("%matplotlib inline\r\n%config InlineBackend.figure_format = 'svg'\r\nx = 6", ""),
        ("!echo {x + 1} $x ${x}y {1..2} \\\n  | awk '{print $0}'", "7 6 y 1 2\n"),
        ('for n in (1, 2):\n    !echo "it\'s ({n}"\nn', "it's (1\nit's (2\nOut: 2\n"),
        (
            "def f(word):\n    lines = !echo $word; echo b\n    return lines\nf('a')",
            "Out: ['a', 'b']\n",
        ),
        ("!echo {{x}} {print} {a:{b:{c:1}}}", "{x} {print} {a:{b:{c:1}}}\n"),
        ("!exit 3", "[exit code 3]\n"),
        ("%time y = x * 2\n%time y + 1", timing * 2 + "Out: 13\n"),
        ("%%time\nz = 1\n!echo in\nz", "in\n" + timing + "Out: 1\n"),
        ("%timeit -n 2 -r1 print(x)", "6\n6\nTIME per loop (mean of 1 runs, 2 loops each)\n"),
        ("%%timeit -n1 -r1 k = 4\nprint(k)", "4\nTIME per loop (mean of 1 runs, 1 loops each)\n"),
        ("%mkdir 'a b'\n%cd a b\n%pwd", "/workspace/a b\nOut: '/workspace/a b'\n"),
        ("%env NAME=a {x}\n!echo $NAME\n%env NAME", "env: NAME=a 6\na 6\nOut: 'a 6'\n"),
        ("%%writefile s.py\nimport sys\nw = sys.argv[1:]", "Writing s.py\n"),
        ("%run s.py -a {x}\nw", "Out: ['-a', '6']\n"),
        ("%%bash\necho $((1 + 1))", "2\n"),
        ("%reset -f\nq = 1\n%who", "q\n"),
    )
    pip, bare, question = cells(moonpool, "%pip --version", "pip show pip", "len?")
    assert pip.startswith("pip ") and bare.startswith("Name: pip\n")
    assert "Return the number of items" in question


def test_python_is_never_taken_for_a_magic(moonpool):
    code = '''!true
text = """
%time "
!ls"""  # it's (
rest = (7
% 4)
pip = 1
pip if rest \\
!= 0 else 2, text'''
    check(moonpool, (code, "Out: (1, '\\n%time \"\\n!ls')\n"))


def test_a_wrong_magic_says_what_there_is(moonpool):
    line, cell, late, error, syntax = cells(
        moonpool,
        "%tensorboard x",
        "%%sql\nselect 1",
        "1\n%%time",
        "!true\n\n%time 1/0",
        "!true\n1 +",
    )
    assert line.startswith("UsageError: %tensorboard is not available here") and "%pip" in line
    assert cell.startswith("UsageError: %%sql is not")
    assert "must be the first line" in late
    assert error.splitlines()[1:] == [
        '  File "<cell 4>", line 3, in <module>',
        "    %time 1/0",
        "ZeroDivisionError: division by zero",
    ]
    assert syntax.startswith('  File "<cell 5>", line 2\n    1 +\n')


def test_the_rest_of_a_notebooks_python(moonpool):
    check(
        moonpool,
        ("'é' * 2;  # Not shown.", ""),
        ("1; 2", "Out: 2\n"),
        ("_ + 1", "Out: 3\n"),
        ("  a = 1\n  a", "Out: 1\n"),
        ("\ufeffa", "Out: 1\n"),
        ("from __future__ import annotations", ""),
        ("def f(x: Later): pass\nf.__annotations__", "Out: {'x': 'Later'}\n"),
        (
            "import asyncio as aio\nawait aio.sleep(0)\ntask = aio.create_task(aio.sleep(0, 5))",
            "",
        ),
        ("await task", "Out: 5\n"),
        ("aio.run(aio.sleep(0, 6))", "Out: 6\n"),
        (
            "await aio.sleep(0)\nraise KeyError",
            'Traceback (most recent call last):\n  File "<cell 11>", line 2, in <module>\n'
            "    raise KeyError\nKeyError\n",
        ),
    )


def test_an_interrupted_await_does_not_go_on(moonpool):
    waiting = "import asyncio\ngate = asyncio.Event()\nawait gate.wait()\nprint('went on')"
    first, second = cells(
        moonpool, waiting, "gate.set()\nawait asyncio.sleep(0.01)", options="timeout = 5"
    )
    assert first.endswith("the interpreter's state was kept]")
    assert second == "[no output]"


def test_display(moonpool):
    check(
        moonpool,
        ("display('a', [1])", "'a'\n[1]\n"),
        ("from IPython.display import Markdown, display\ndisplay(Markdown('# a'))", "# a\n"),
        ("from IPython import display as d\nd.clear_output(); d.HTML('<b>')", "Out: <b>\n"),
        ("import IPython.display as e, sys\ne.display('IPython' in sys.modules)", "False\n"),
    )


def test_each_figure_that_is_shown_is_saved(moonpool):
    *_, sizes = outputs = cells(
        moonpool,
        "%matplotlib inline\nimport matplotlib.pyplot as plt\n"
        "plt.plot([1, 2]); plt.show(); plt.plot([2, 1]); plt.show(); plt.clf()",
        "figure, _ = plt.subplots(); display(figure); plt.close()",
        "plt.plot([1, 2]); plt.show(); plt.savefig('mine.png')",
        "open('mine.png', 'rb').read() == open(OUTPUTS + '/figure-1.png', 'rb').read()",
        options="timeout = 110",
    )
    made = [re.findall(r"\S+\.png", output) for output in outputs]
    assert made == [["figure-1.png", "figure-2.png"], ["figure-3.png"], ["mine.png"], []]
    assert sizes == "Out: True\n"


def write(name, text):
    return f"_ = open('{name}.py', 'w').write({text!r})\n"


def test_a_module_that_was_edited_is_reloaded_by_its_next_import(moonpool):
    note = "[reloaded after a change on disk: base, user]\n"
    check(
        moonpool,
        (
            write("base", "N = 1")
            + write("user", "from base import N")
            + write("apart", "print(0)"),
            "",
        ),
        ("import user, apart, base\n" + write("base", "N = 2") + "user.N", "0\nOut: 1\n"),
        ("base.N", "[changed on disk since its import: base; import it again]\nOut: 1\n"),
        ("import user, apart\nuser.N", note + "Out: 2\n"),
        (write("base", "N = 3") + "from user import N\nN", note + "Out: 3\n"),
        (write("base", "N = 3") + "import base", ""),
        (write("apart", "print(1)") + "import apart, importlib\nimportlib.reload(apart);", "1\n"),
        ("%load_ext autoreload\n%autoreload 2\n" + write("base", "N = 4"), ""),
        ("user.N", note + "Out: 4\n"),
    )


def test_a_module_that_no_longer_loads_fails_each_import_until_it_is_mended(moonpool):
    _, first, second, mended = cells(
        moonpool,
        write("m", "N = 1") + write("user", "from m import N") + "import user",
        write("m", "1/0") + "import m",
        "import m",
        write("m", "N = 2") + "import user; user.N",
    )
    assert first.splitlines()[1:3] == ['  File "<cell 2>", line 2, in <module>', "    import m"]
    assert "ZeroDivisionError" in first and "ZeroDivisionError" in second
    assert "Out: 2\n" in mended
