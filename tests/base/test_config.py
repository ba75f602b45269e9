import pytest
from helpers import PROJECT, refusal, streamer
from rig import free_address

from streamer.base import config
from streamer.base.errors import InputError
from streamer.daemon import setup

EXAMPLES = sorted(PROJECT.glob("deploy/examples/*.toml"))


def test_flags_override_the_file_and_a_source_its_defaults(tmp_path):
    text = '\ufeffFeed = "tcp://a:1"\r\ndata = "d"\r\n[Instrument]\r\nvolume-ml = 2\r\nbits = 10\r\n'
    text += "[sources.b]\r\nbits = 12\r\nvolume_ml = 3\r\n"
    (tmp_path / "ship.toml").write_text(text, newline="")
    settings = config.load(tmp_path / "ship.toml", {"volume_ml": 5.0, "feed": ()})
    assert (settings.feed, settings.data) == (["tcp://a:1"], str(tmp_path / "d"))
    assert [(i.volume_ml, i.bits) for i in map(settings.instrument_for, "ab")] == [(5, 10), (5, 12)]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('data = "d"'.encode("utf-16"), "not UTF-8"),
        (b'data = "C:\\Users\\me"', "single quotes"),
        (b"[instrument]\nvolume_ml = 5,1", "line 2"),
        (b"[instrument]\nvolume_ml = nan", "instrument.volume_ml = nan"),
        (b"volume_ml = 5", r"belongs under \[instrument\]"),
    ],
)
def test_a_bad_file_names_the_cause(tmp_path, content, cause):
    (tmp_path / "ship.toml").write_bytes(content)
    with pytest.raises(InputError, match=cause):
        config.load(tmp_path / "ship.toml", {})


def test_there_is_a_valid_example_for_each_instrument():
    assert [path.stem for path in EXAMPLES] == ["analogue-vpr", "digital-vpr", "flowcam", "ifcb", "imagezmq"]
    assert [setup.examine(path, {})[1] for path in EXAMPLES] == [[]] * 5


def test_check_reports_every_problem_at_once(tmp_path):
    (tmp_path / "file").touch()
    (tmp_path / "ship.toml").write_text(
        f'feed = ["nowhere"]\npublish = "{free_address()}"\nhttp = "off"\nmodel = "flowcam"\n'
        'data = "file/data"\nwokers = 2\n'
        '[instrument]\nvolume_ml = -1\n[sensors]\nnmea = ["absent.log"]\n'
        '[[alerts]]\nof = "Kraken"\nabove_per_litre = 1\n'
    )
    report = streamer("check", tmp_path / "ship.toml", status=2).stdout
    problems = [line for line in report.splitlines() if line.startswith("problem")]
    causes = [
        "Did you mean workers?",
        "volume_ml = -1",
        "'Kraken'",
        "cannot be written to",
        "Cannot connect to nowhere",
        "absent.log",
    ]
    assert [cause in line for cause, line in zip(causes, problems, strict=True)] == [True] * 6
    assert "objects a second" in report


def test_bad_flags_are_refused_without_a_traceback(tmp_path):
    assert "--volume-ml" in refusal("run", "--volume-ml", "0")
    assert "There is no model file" in refusal("run", "--model", tmp_path / "absent")
    assert "No such file" in refusal("run", tmp_path / "absent.toml")
    assert "Cannot listen on 5551" in refusal("run", "--publish", "5551", "--data", tmp_path)
