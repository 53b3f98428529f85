"""Attachments against a real vision model. Start it with tests/live/run vision."""

import io
import shutil
from pathlib import Path

import pytest
from PIL import Image, ImageDraw

from support.pictures import picture
from support.steps import call

WEIGHTS = Path(__file__).resolve().parents[2] / "build/live/SmolVLM-256M-Instruct.gguf"
COLOUR = "What colour is the circle?"
AGENT = """
    local mp = require "moonpool"
    return mp.agent {
      settings = { temperature = 0, max_tokens = 64 },
      tools = os.getenv "WITH_TOOLS" and { mp.tools.code_interpreter() },
    }
"""


def circle(colour, kind):
    image, saved = Image.new("RGB", (256, 256), "white"), io.BytesIO()
    ImageDraw.Draw(image).ellipse((48, 48, 208, 208), colour)
    image.save(saved, kind)
    return saved.getvalue()


@pytest.fixture(autouse=True)
def llama_server(moonpool):
    moonpool.env["PATH"] += f":{Path(shutil.which('llama-server')).parent}"
    moonpool.env["MOONPOOL_MODEL"] = f"local/{WEIGHTS}"
    moonpool.env["LLAMA_ARG_MMPROJ"] = str(WEIGHTS.with_suffix(".mmproj"))
    moonpool.env |= {"LLAMA_ARG_THREADS": "1", "OMP_NUM_THREADS": "1", "LLAMA_ARG_CTX_SIZE": "2048"}
    moonpool.write("agent.lua", AGENT)


def ask(moonpool, question, *flags, **options):
    words = "run", "agent.lua", question, "--journal", "j.jsonl", *flags
    done = moonpool(*words, timeout=1800, **options)
    print(f"\n> {question}\n{done.stderr}{done.stdout}")
    return done


@pytest.mark.parametrize(("colour", "kind"), [("blue", "JPEG"), ("green", "GIF")])
def test_it_sees_the_users_image(moonpool, colour, kind):
    moonpool.write("image", circle(colour, kind))
    assert colour in ask(moonpool, COLOUR, "--attach", "image").stdout.lower()


def test_it_sees_a_tools_plot_from_the_journal(moonpool, server):
    """It cannot call tools, so a scripted model draws the plot, in an earlier process."""
    code = "import matplotlib.pyplot as plt\n_ = plt.pie([1], colors=['#ff0'])"
    server.script(call("code_interpreter", code=code), "Drawn.")
    ask(moonpool, "Draw a circle.", env=server.env("compat") | {"WITH_TOOLS": "1"})
    assert "yellow" in ask(moonpool, COLOUR).stdout.lower()


def test_what_the_server_cannot_read_gives_way(moonpool):
    moonpool.write("a.png", circle("red", "PNG"))
    moonpool.write("b.pdf", picture("PDF"))
    done = ask(moonpool, COLOUR, "--attach", "a.png", "--attach", "b.pdf")
    assert "in place of b.pdf" in done.stderr and "red" in done.stdout.lower()


def test_an_image_that_the_server_cannot_decode_gives_way(moonpool):
    whole = picture()
    pixels = whole.index(b"IDAT") + 4
    moonpool.write("a.png", whole[:pixels] + bytes(8) + whole[pixels + 8 :])
    assert "in place of a.png" in ask(moonpool, "Say hello.", "--attach", "a.png").stderr


def test_without_its_projector_it_gets_a_line(moonpool):
    moonpool.write("a.png", circle("red", "PNG"))
    done = ask(moonpool, "Say hello.", "--attach", "a.png", env={"LLAMA_ARG_MMPROJ": None})
    assert "the model takes no images" in done.stderr
