import re
import shlex
import subprocess
import sys

from helpers import PROJECT, block, read_csv, streamer
from rig import message
from water import crop

from streamer.base import config
from streamer.classifier.model import load_model
from streamer.classifier.own_network import NetworkInput
from streamer.cli import cli
from streamer.daemon import setup
from streamer.web import routes


def test_the_ten_line_subscriber(bench):
    code = block("messages.md", "python").replace("tcp://127.0.0.1:5551", bench.publish)
    bench.start()
    bench.camera().send(message("rois", 0, crop(), volume_ml=500))
    with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE, text=True) as subscriber:
        line = subscriber.stdout.readline()
        subscriber.kill()
    assert (line, code.count("\n")) == ("tow unknown 1 2.0\n", 10)


def test_the_example_files_are_valid(tmp_path):
    (tmp_path / "a.toml").write_text(block("settings.md", "toml"))
    (tmp_path / "b.toml").write_text(block("models.md", "toml"))
    (tmp_path / "c.toml").write_text(block("alerts.md", "toml"))
    problems = setup.examine(tmp_path / "a.toml", {})[1] + setup.examine(tmp_path / "c.toml", {})[1]
    config.convert(config.read_toml(tmp_path / "b.toml"), NetworkInput, "", problems)
    assert problems == []


def test_every_setting_is_documented_and_every_documented_flag_exists():
    text = "\n".join(path.read_text() for path in [PROJECT / "README.md", *PROJECT.glob("docs/*.md")])
    # A setting counts as documented if it heads a row of a table on its page, or is a key or section of its example.
    pages = {
        "settings.md": (config.Settings, config.Instrument, config.Sensors, config.Curve),
        "alerts.md": [config.Rule],
    }
    for page, kinds in pages.items():
        rows = " ".join(re.findall(r"^\| ([^|]*)\|", (PROJECT / "docs" / page).read_text(), re.MULTILINE))
        found = {
            *re.findall(r"`\[?(\w+)", rows),
            *re.findall(r"^\[*(\w+)(?: =|[].])", block(page, "toml"), re.MULTILINE),
        }
        assert [name for kind in kinds for name in kind.__struct_fields__ if name not in found] == []
    assert [path for path in routes.READS | routes.CHANGES if path not in text] == []
    for command, rest in re.findall(r"(?:^|`)streamer ([a-z]+) ([^`\n#&]*--[^`\n#&]*)", text, re.MULTILINE):
        found = cli.commands[command]
        found = getattr(found, "commands", {}).get(rest.split()[0], found)
        assert set(re.findall(r"--[a-z-]+", rest)) <= {flag for p in found.params for flag in p.opts}


def commands(text):
    lines = "".join(re.findall(r"```sh\n(.*?)```", text, re.DOTALL)).splitlines()
    found = (shlex.split(part.split(" > ")[0], comments=True) for line in lines for part in line.split("&&"))
    return [words[1:] for words in found if words[:1] == ["streamer"]]


def test_every_command_in_the_manual_is_understood():
    found = [words for page in PROJECT.glob("docs/*.md") for words in commands(page.read_text())]
    for words in found:
        command = cli
        while hasattr(command, "commands"):
            command, words = command.commands[words[0]], words[1:]
        command.make_context("streamer", words).close()
    assert len(found) > 25


def test_the_readme_on_a_real_run(tmp_path, shared, shapes):
    given = {"FLOWCAM_RUN": next(shared.glob("data/flowcam-runs/*NITRATE*")), "LABELLED_CROPS": shapes}
    for words in commands((PROJECT / "README.md").read_text()):
        if words[0] not in ("view", "feed", "run"):  # these never end, and have tests of their own
            streamer(*(given.get(word, word) for word in words), cwd=tmp_path)
    assert sum(int(row["count"]) for row in read_csv((tmp_path / "counts.csv").read_text())) == 1000
    assert load_model(str(tmp_path / "mine.model")).card.classes == ["cross", "ring", "rod"]
