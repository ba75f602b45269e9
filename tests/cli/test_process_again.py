"""`process` into a data folder that holds the recording already."""

import pytest
from helpers import bodies, frames_of, process, read_csv, refusal, streamer
from instruments import flowcam_run, vpr_tow


@pytest.fixture(scope="module")
def counted(tmp_path_factory):
    top = tmp_path_factory.mktemp("counted")
    arguments = flowcam_run(top / "run"), "--data", top / "data", "--volume-ml", 2
    return arguments, process(*arguments, "--objects", top / "first.csv")[0], top


@pytest.mark.parametrize(
    ("flags", "cure"),
    [
        (("--volume-ml", 3), "--volume-ml 2.0. Give the same to fill its gaps, or use `streamer amend`"),
        (("--dilution", 10), "`streamer amend`"),
        (("--date", "2020-01-01"), "`streamer amend`"),
        (("--model", "flowcam"), "`streamer reclassify`"),
        (("--min-focus", 0.5), "no --min-focus. Give the same to fill its gaps, or use a new --data folder"),
    ],
)
def test_other_settings_are_refused_with_the_cure(counted, flags, cure):
    arguments, first, top = counted
    assert cure in refusal("process", *arguments, *flags)
    assert [body["classes"] for body in bodies(top / "data")] == [first["classes"]]


def test_the_table_of_objects_is_whole_every_time(counted):
    arguments, _, top = counted
    streamer("process", *arguments, "--objects", top / "again.csv")
    first, again = ((top / name).read_text() for name in ("first.csv", "again.csv"))
    assert (again, len(read_csv(again))) == (first, 6)


@pytest.mark.parametrize("order", [("", "d123/h10"), ("d123/h10", ""), ("d123/h10", "d123/h09", "d123")])
def test_a_tow_and_its_own_hours_are_one_run(tmp_path, order):
    hours = {f"d123/h{hour:02}": [(3_600_000 * hour + 50 * n, 10) for n in range(4)] for hour in (9, 10)}
    tow = vpr_tow(tmp_path, hours, [(name, ms) for name, lines in hours.items() for ms, _ in lines][2:7])
    for folder in order:
        process(tow / folder, "--data", tmp_path / "data", "--volume-ml", 1, "--date", "2023-05-03")
    (body,) = bodies(tmp_path / "data")
    assert (body["run"], body["objects"], body["volume_ml"]) == ("CRUISE-vpr7", 5, 8)
    assert frames_of(body).keys() == {"processed", "repeated"}
