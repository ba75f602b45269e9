"""The bridge, with a clock that the test moves."""

import shutil

import cv2
from helpers import frames_of, play
from instruments import flowcam_run, ifcb_bin, vpr_tow
from water import drifting, water

from streamer.sources.base import Options
from streamer.sources.find import open_sources
from streamer.sources.follow import Follower


class Bridge:
    def __init__(self, folder):
        folder.mkdir(exist_ok=True)
        self.now, self.sent = 0.0, []
        self.follower = Follower(folder, Options(), lambda: self.now)

    def wait(self, seconds):
        for _ in range(seconds):
            self.now += 1
            self.sent += [message for message in self.follower.poll() if message.kind != "alive"]
        return play(self.sent).finals


def at_once(path):
    return play(message for source in open_sources(str(path), Options()) for message in source.read()).counts


def results(counts):
    return {key: counts[key] for key in ("run", "frames", "volume_ml", "classes", "closed")}


def copy_in_halves(bridge, source, target):
    target.parent.mkdir(parents=True, exist_ok=True)
    target.write_bytes(source.read_bytes()[: source.stat().st_size * 4 // 5])
    bridge.wait(3)
    shutil.copyfile(source, target)
    return bridge.wait(3)


def test_a_flowcam_run_that_arrives_piece_by_piece(tmp_path):
    run, bridge = flowcam_run(tmp_path / "done"), Bridge(tmp_path / "live")
    steps = [
        copy_in_halves(bridge, run / n, tmp_path / "live/new" / n)
        for n in ("run.lst", "run_000001.tif", "run_000002.tif")
    ]
    assert [[(c["objects"], c["per_litre"]) for c in step] for step in steps] == [[], [(3, None)], [(5, None)]]
    copy_in_halves(bridge, run / "run.ctx", tmp_path / "live/new/run.ctx")
    (counts,) = bridge.wait(8)
    assert results(counts) == results(at_once(run))


def test_a_restarted_bridge_sends_nothing_as_new_twice(tmp_path):
    run = flowcam_run(tmp_path / "live/run")
    context = (run / "run.ctx").rename(tmp_path / "run.ctx")
    first = Bridge(tmp_path / "live")
    first.wait(3)
    context.rename(run / "run.ctx")
    second = Bridge(tmp_path / "live")
    second.wait(10)
    counts = play(first.sent + second.sent).counts
    assert (frames_of(counts), counts["objects"]) == ({"processed": 12, "repeated": 8}, 6)
    assert counts["per_litre"] == at_once(run)["per_litre"]


def test_new_folders_become_new_runs_and_half_a_file_is_never_read(tmp_path):
    bridge = Bridge(tmp_path / "live")
    for run in ("a", "b"):
        for n in range(2):
            cv2.imwrite(str(tmp_path / "whole.png"), water(n, drifting(n, 2)))
            finals = copy_in_halves(bridge, tmp_path / "whole.png", tmp_path / f"live/{run}/{n}.png")
    assert [(c["run"], frames_of(c), c["objects"]) for c in finals] == [(run, {"processed": 2}, 4) for run in "ab"]


def test_waiting_frames_settle_together_and_a_lone_collage_is_no_frame(tmp_path):
    bridge = Bridge(tmp_path / "frames")
    for n in range(20):
        cv2.imwrite(str(tmp_path / f"frames/f_{n:06}.tif"), water(n, drifting(n, 1)))
    assert bridge.wait(2)[0]["objects"] == 20
    bridge = Bridge(tmp_path / "live")
    shutil.copy(flowcam_run(tmp_path / "run") / "run_000001.tif", tmp_path / "live")
    assert bridge.wait(5) == []


def test_tows_and_bins_end_up_as_when_processed(tmp_path):
    tow = vpr_tow(
        tmp_path / "tow", {"d123/h09": [(43_200_000 + 900 * (n ^ 1), n) for n in range(40)]}, [("d123/h09", 43_200_900)]
    )
    for done in (tow.parents[2], ifcb_bin(tmp_path / "bin")):
        bridge = Bridge(live := tmp_path / f"live-{done.name}")
        for path in sorted(
            (path for path in done.rglob("*") if path.is_file()), key=lambda p: p.suffix in (".dat", ".hdr")
        ):
            copy_in_halves(bridge, path, live / path.relative_to(done))
        assert results(bridge.wait(70)[-1]) == results(at_once(done))


def test_a_list_that_cannot_be_read_is_reported_and_tried_again(tmp_path):
    run = flowcam_run(tmp_path / "live/run")
    good = (run / "run.lst").read_text()
    (run / "run.lst").write_text(good.replace("|700|", "|seven|"))
    bridge = Bridge(tmp_path / "live")
    assert "'seven' is not a valid number" in next(bridge.follower.poll()).header.problems[0]
    (run / "run.lst").write_text(good)
    assert bridge.wait(10)[0]["objects"] == 6
