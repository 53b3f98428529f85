"""read_file, write_file and edit_file."""

import random

from support.sandboxing import EVERY, under
from support.steps import call
from support.tools import agent, use

BOM = b"\xef\xbb\xbf"


def files(moonpool, *calls, options="workspace = '.'"):
    tools = (f"tools.{verb}_file {{ {options} }}" for verb in ["read", "write", "edit"])
    return use(moonpool, ", ".join(tools), *calls)


def edit(old, new, path="a", **more):
    return call("edit_file", path=path, old_text=old, new_text=new, **more)


def test_write_edit_read(any_user):
    path = "new folder/-é.txt"
    assert files(
        any_user,
        call("write_file", path=path, content="one\n(%d.*)\n"),
        edit("(%d.*)", "%1\\0", path),
        call("read_file", path=f"/workspace/{path}"),
    ) == [f"Wrote 11 bytes to {path}.", f"Edited {path} at line 2.", "one\n%1\\0\n"]


def test_an_edit_must_be_clear(moonpool):
    file = moonpool.write("a", "aaa b b")
    absent, twice, overlapping, everywhere = files(
        moonpool, edit("c", ""), edit("b", "c"), edit("aa", "c"), edit("b", "c", replace_all=True)
    )
    assert "is not in a" in absent
    assert "more than once" in twice
    assert "more than once" in overlapping
    assert everywhere == "Edited a in 2 places."
    assert file.read_text() == "aaa c c"


def test_an_edit_keeps_line_endings_mode_and_other_bytes(moonpool):
    file = moonpool.write("a", b"\xef\xbb\xbfone\r\ntwo\r\n\xe9")
    file.chmod(0o755)
    files(moonpool, edit("one\ntwo", "1\n2"))
    assert file.read_bytes() == b"\xef\xbb\xbf1\r\n2\r\n\xe9"
    assert file.stat().st_mode & 0o777 == 0o755


def test_edits_of_one_reply_all_hold(moonpool, server):
    file = moonpool.write("a", "a b c d")
    server.script([edit(letter, letter.upper()) for letter in "abcd"], "Done.")
    agent(moonpool, server, "tools.edit_file()")("--workspace", ".")
    assert file.read_text() == "A B C D"


def test_reading_in_parts(moonpool):
    moonpool.write("lines", "".join(f"{n:099}\n" for n in range(1, 1001)))
    moonpool.write("wide", "é" * 100000 + "\nshort")
    moonpool.write("empty", "")
    moonpool.write("huge", b"a" * (17 << 20))
    moonpool.write("binary", b"a\0b")
    reads = [{"path": "lines", "offset": n, "limit": 1} for n in (2, 1000, 1001)]
    reads += [
        {"path": path} for path in ["lines", "wide", "empty", "binary", "absent", ".", "huge"]
    ]
    second, last, beyond, long, wide, empty, *errors = files(
        moonpool, *(call("read_file", **each) for each in reads)
    )
    assert second == f"{2:099}\n[lines 2 to 2 of 1000; read on with offset 3]"
    assert last == f"{1000:099}\n"
    assert beyond == "Error: lines has only 1000 lines"
    assert long.endswith("0325\n[lines 1 to 325 of 1000; read on with offset 326]")
    assert wide.endswith(
        "é\n[... 167433 bytes of line 1 cut ...]\n[lines 1 to 1 of 2; read on with offset 2]"
    )
    assert empty == "[the file is empty]"
    assert [error[:7] for error in errors] == ["Error: "] * 4
    assert "too large for the file tools" in errors[-1]


def test_only_the_workspace_under_its_protections(any_user):
    decoy = any_user.write(any_user.root / "decoy", "secret")
    any_user.write(".env", "KEY=secret")
    any_user.write(".git/HEAD", "ref: refs/heads/main")
    config = any_user.write(".git/config", "[core]")
    (any_user.cwd / "link").symlink_to(decoy)
    paths = ["../decoy", str(decoy), "link", "/workspace/../decoy", "/etc/passwd", "a\0b"]
    paths.append("a/" * 500000)
    reads = [call("read_file", path=path) for path in paths]
    writes = [
        call("write_file", path=path, content="x") for path in [*paths, ".env", ".git/config"]
    ]
    hidden, *outputs = files(any_user, call("read_file", path=".env"), *reads, *writes)
    assert "secret" not in hidden
    assert [output[:7] for output in outputs] == ["Error: "] * len(outputs)
    assert (decoy.read_text(), config.read_text()) == ("secret", "[core]")


def test_no_workspace(moonpool):
    [output] = files(moonpool, call("write_file", path="a", content=""), options="")
    assert "--workspace DIR" in output


def write(content, path="a"):
    return call("write_file", path=path, content=content)


def read(path="a"):
    return call("read_file", path=path)


def outcomes(moonpool, cases):
    """Makes a file for each (content, call), and gives each one's result and content afterwards."""
    made = [moonpool.write(str(n), content) for n, (content, _) in enumerate(cases)]
    calls = [
        call(each.name, **each.arguments | {"path": str(n)}) for n, (_, each) in enumerate(cases)
    ]
    return list(zip(files(moonpool, *calls), (path.read_bytes() for path in made), strict=True))


def test_the_mark_and_line_endings_are_kept(moonpool):
    mixed = b"a\r\nb\r\nc\nd\r\n"
    cases = [
        (BOM + b"a\r\nb\r\n", write("a\nB\nc\n"), BOM + b"a\r\nB\r\nc\r\n"),
        (BOM + b"a\r\n", write("\ufeffb\r\nc\n"), BOM + b"b\r\nc\r\n"),
        (BOM, write("a\n"), BOM + b"a\n"),
        (b"a\n", write("a\r\n"), b"a\r\n"),
        (mixed, write("new\na\nb\nc\nd\n"), b"new\r\n" + mixed),
        (mixed, write("c\nd"), b"c\nd"),
        (mixed, write("a\nb\nC\nd\n"), b"a\r\nb\r\nC\nd\r\n"),
        (mixed, edit("a\nb", "A\nB"), b"A\r\nB\r\nc\nd\r\n"),
        (mixed, edit("b\nc\nd", "B\nC\nD"), b"a\r\nB\r\nC\nD\r\n"),
        (mixed, edit("b\r\nc\r\nd", "B\nc\nx\nd"), b"a\r\nB\r\nc\nx\r\nd\r\n"),
        (mixed, edit("\nb", ""), b"a\r\nc\nd\r\n"),
        (mixed, edit("a", "a\nx"), b"a\r\nx\r\nb\r\nc\nd\r\n"),
        (mixed, edit("\n", ";\n", replace_all=True), b"a;\r\nb;\r\nc;\nd;\r\n"),
        (mixed, edit("\r", "", replace_all=True), b"a\nb\nc\nd\n"),
        (mixed, edit("\r\n", "\n", replace_all=True), b"a\nb\nc\nd\n"),
        (b"a\rb\r", write("a\nB\nc\n"), b"a\rB\rc\r"),
        (b"a\rb\rc\r", edit("a\nb", "a\nx\nb"), b"a\rx\rb\rc\r"),
        (b"a\rb\r", edit("b", "b\nc"), b"a\rb\rc\r"),
        (b"a\rb\r", edit("\r", "\n", replace_all=True), b"a\nb\n"),
        (b"a\nb\nc\r\n", edit("a\nb", "a\nx\nb"), b"a\nx\nb\nc\r\n"),
        (BOM + b"a", edit("\ufeffa", "b"), BOM + b"b"),
        (BOM + b"a", edit("a", "\ufeffb"), BOM + b"b"),
        (BOM + b"a", edit("\ufeff", ""), b"a"),
        (BOM + b"a\r\n" * (6 << 20), write("b\n"), BOM + b"b\r\n"),
    ]
    got = outcomes(moonpool, [case[:2] for case in cases])
    assert [content for _, content in got] == [case[2] for case in cases]
    assert got[8][0] == "Edited 8 at line 2."


def test_an_edit_changes_no_ending_however_they_are_mixed(moonpool):
    chance, cases, expected = random.Random(1), [], []
    for _ in range(25):
        lines = [f"<{n}>" + chance.choice(["\n", "\r\n"]) for n in range(8)]
        first, last = sorted(chance.sample(range(9), 2))
        old = "".join(lines[first:last]).replace("\r", "")
        cases.append(("".join(lines).encode(), edit(old, old.replace("<", "<<"))))
        lines[first:last] = ["<" + line for line in lines[first:last]]
        expected.append("".join(lines).encode())
    assert [content for _, content in outcomes(moonpool, cases)] == expected


def test_a_file_that_is_not_utf8_is_said_to_be_and_never_mixed(moonpool):
    latin, wide = "tea\ncafé\n".encode("cp1252"), "tea\n".encode("utf-16")
    cases = [(latin, each) for each in [read(), edit("tea", "thé"), edit("café", "x")]]
    cases += [(latin, write("thé\ncaf\ufffd\n")), (wide, read()), (wide, write("tea\n"))]
    got = outcomes(moonpool, cases)
    for (output, content), (before, _) in zip(got, cases, strict=True):
        assert "is not UTF-8" in output and "iconv" in output and content == before
    assert "0xE9 on line 2" in got[0][0] and got[0][0].endswith("]\ntea\ncaf\ufffd\n")


def test_an_edit_that_is_too_large_is_never_built(moonpool):
    file = moonpool.write("a", "a" * (1 << 20))
    tool = "tools.edit_file { workspace = '.' }"
    calls = edit("a", "b" * 5000, replace_all=True), edit("a" * 500000 + "b", "")
    too_large, absent = use(moonpool, tool, *calls)
    assert "would make a 4.883 GB, and the file tools' limit is 16 MB" in too_large
    assert "is not in a" in absent and file.stat().st_size == 1 << 20


def test_a_placeholder_never_replaces_a_key(moonpool):
    moonpool.env["SHOP_API_KEY"] = key = "sk-fake-0123456789"
    content = f"key = {key}\nport = 1\n"
    file, shown = moonpool.write("a", content), content.replace(key, "[redacted]")
    moonpool.write("wide", "." * 32560 + key)
    unread, seen, *refused, wide, prose, edited = files(
        moonpool,
        write("KEY: '[redacted]'"),
        read(),
        write(shown.replace("1", "2")),
        write(shown, "copy"),
        edit(shown, shown.replace("1", "2")),
        edit(key, "[redacted]"),
        edit("port", "key = [redacted]\nport"),
        read("wide"),
        write("Logs show [redacted] for keys.", "notes"),
        edit("port = 1", "port = 2 # not [redacted]"),
    )
    assert seen == shown and "sk-f" not in wide
    for output in [unread, *refused]:
        assert output.startswith("Error: ") and "stands for a key" in output
    assert prose.startswith("Wrote") and edited.startswith("Edited")
    assert file.read_text() == f"key = {key}\nport = 2 # not [redacted]\n"
    assert not (moonpool.cwd / "copy").exists()


def test_a_part_of_a_file_is_not_written_back_for_the_whole(moonpool):
    for content in ["line\n" * 10000, "x" * 50000]:
        file = moonpool.write("a", content)
        [part] = files(moonpool, read())
        assert "would be lost" in files(moonpool, write(part))[0]
        assert file.read_text() == content


@under(*EVERY)
def test_a_file_is_found_by_its_host_path(jail):
    host = jail.host
    file = host.write("sub/a", "0")
    (host.root / "alias").symlink_to(host.cwd)
    (host.cwd / "absolute").symlink_to(file)
    (host.cwd / "to be").symlink_to("made")
    paths = [str(file), f"{host.root}/alias/sub/a", "absolute", "../project/sub/a"]
    calls = [edit(str(n), str(n + 1), path) for n, path in enumerate(paths)]
    calls += [
        write("new", f"{host.root}/alias/to be"),
        read(str(file)),
        write("", f"{host.cwd}2/a"),
    ]
    options = f"workspace = '{host.root}/alias', isolation = '{jail.isolation}'"
    *_, content, outside = files(host, *calls, options=options)
    assert content == "4" and (host.cwd / "made").read_text() == "new"
    assert outside.endswith("it leads outside the workspace")


@under(*EVERY)
def test_hidden_and_protected_files_are_called_so(jail):
    host = jail.host
    secret = host.write("sub/.env", "KEY=secret\n")
    host.write(".git/HEAD", "ref: refs/heads/main")
    host.write(".git/config", "[core]")
    (host.cwd / "link").symlink_to(secret)
    hidden = [read("sub/.env"), read("link"), read(str(secret)), edit("\n", "", "link")]
    protected = [edit("core", "", ".git/config"), write("", ".git/hooks/a"), write("", ".env")]
    options = f"workspace = '.', isolation = '{jail.isolation}'"
    *outputs, config = files(host, *hidden, *protected, read(".git/config"), options=options)
    assert ["it is hidden" in output for output in outputs] == [True] * 4 + [False] * 3
    assert all("it is protected" in output for output in outputs[4:])
    assert "may hold keys" in outputs[0] and "git takes programs" in outputs[4]
    assert config == "[core]" and secret.read_text() == "KEY=secret\n"
    assert sorted(path.name for path in host.cwd.iterdir()) == [".git", "link", "sub"]
