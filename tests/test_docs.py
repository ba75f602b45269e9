import re
import subprocess
import sys
from pathlib import Path

from rig import message
from water import crop

from streamer import config
from streamer.cli import cli
from streamer.daemon import setup
from streamer.features.own_network import NetworkInput
from streamer.web import routes

PROJECT = Path(__file__).parents[1]


def block(page, language):
    return re.search(rf"```{language}\n(.*?)```", (PROJECT / "docs" / page).read_text(), re.DOTALL)[1]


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
    kinds = config.Settings, config.Instrument, config.Sensors, config.Curve, config.Rule
    assert [name for kind in kinds for name in kind.__struct_fields__ if name not in text] == []
    assert [path for path in routes.READS | routes.CHANGES if path not in text] == []
    for command, rest in re.findall(r"(?:^|`)streamer ([a-z]+) ([^`\n#&]*--[^`\n#&]*)", text, re.MULTILINE):
        found = cli.commands[command]
        found = getattr(found, "commands", {}).get(rest.split()[0], found)
        assert set(re.findall(r"--[a-z-]+", rest)) <= {flag for p in found.params for flag in p.opts}
