import os
import re
import shutil
import zipfile

import av
import cv2
import numpy as np
import pytest
from helpers import bodies, frames_of, play, process, read_csv, refusal, streamer, weave
from hypothesis import given
from hypothesis import strategies as st
from instruments import FLOWCAM_ML, FRAMES, PARTICLES, flowcam_run, ifcb_bin, particle, vpr_tow
from rig import message
from water import crop, drifting, water

from streamer.base import config
from streamer.base.errors import InputError
from streamer.base.text import parse_number
from streamer.imaging.decode import crop_pixels
from streamer.sources.base import Options, natural_order
from streamer.sources.find import open_sources


def read(path, rois=False, data=None, **flags):
    options = Options(config.load(None, flags).instrument, rois)
    return play((each for source in open_sources(str(path), options) for each in source.read()), data=data, **flags)


def edit(path, change):
    path.write_text(change(path.read_text()), newline="")


def check_flowcam(played, frames=True):
    assert frames_of(played.counts) == {"processed": FRAMES}
    assert played.counts["volume_ml"] == pytest.approx(FLOWCAM_ML)
    assert [(o.x, o.y, o.esd_um) for o in played.objects] == [(x, y, 3 * r + 0.5) for _, x, y, r in PARTICLES]
    assert all(
        np.array_equal(crop_pixels(file), particle(p[3])) for file, p in zip(played.pictures, PARTICLES, strict=True)
    )
    if frames:
        assert [(o.frame, o.time // 1) for o in played.objects] == [(p[0], 1713438660 + p[0]) for p in PARTICLES]


def decimal_commas(text):
    return re.sub(r"(\d)\.(\d)", r"\1,\2", text.replace(",", ";"))


@pytest.mark.parametrize("without", [(), ("src_image",), ("timestamp", "cal_const"), ("timestamp", "src_image", "id")])
def test_flowcam_lists_with_any_set_of_fields(tmp_path, without):
    check_flowcam(read(flowcam_run(tmp_path / "run", without=without)), frames=not without)


@pytest.mark.parametrize(
    ("file", "change"),
    [
        ("run.lst", lambda text: "\ufeff" + text.replace("\n", "\r\n")),
        ("run.lst", lambda text: text.replace("017\n", "17\n", 1).replace("|", "\t").replace("\n", "\t\t\n\n")),
        ("run.lst", lambda text: decimal_commas(text.replace("|", ","))),
        ("run.lst", lambda text: "My sample\n" + text.upper().rstrip()),
        ("run.ctx", lambda text: "\ufeff" + decimal_commas(text).lower().replace("=", " = ").replace("\n", "\r\n")),
        ("run.csv", lambda text: text),
        ("run.csv", lambda text: "Exported on Monday\n\n" + decimal_commas(text).replace("\n", "\n;;;\n")),
        ("run.csv", lambda text: text.replace("Particle ID", "Capture ID").replace("(ESD)", "(ESD) (µm)")),
        ("run.csv", lambda text: text.replace("2024-04-18T", "18/04/2024 ").replace("run_0", "C:\\Data\\run_0")),
        ("run.csv", lambda text: "\n".join([text.split("\n")[0], *reversed(text.split("\n")[1:])])),
    ],
)
def test_flowcam_files_as_people_save_them(tmp_path, file, change):
    run = flowcam_run(tmp_path / "run", export=file == "run.csv")
    edit(run / file, change)
    check_flowcam(read(run))


def test_a_renamed_run_reads_the_same(tmp_path):
    run = flowcam_run(tmp_path / "run")
    for path in list(run.iterdir()):
        path.rename(run / path.name.replace("run", "Station 5 é").upper())
    check_flowcam(read(run))


@pytest.mark.parametrize("layout", ["single files", "whole frames"])
def test_newer_flowcam_exports(tmp_path, layout):
    run = flowcam_run(tmp_path / "run", export=True, without=("collage_file", "image_x", "image_y"))
    for path in [*run.glob("*.tif"), run / "run.ctx"]:
        path.unlink()
    (run / "run.csv").rename(run / "run_data.csv")
    (run / "run_summary.csv").write_text(f"Fluid Volume Imaged,{FLOWCAM_ML} ml\nTotal,{FRAMES}\n")
    frames = {frame: np.zeros((964, 1292), np.uint8) for frame, *_ in PARTICLES}
    for n, (frame, x, y, radius) in enumerate(PARTICLES):
        frames[frame][y : y + 30, x : x + 32] = particle(radius)
        name, image = (
            (f"run_{n:05}.png", particle(radius))
            if layout == "single files"
            else (f"rawfile_{frame:06}.tif", frames[frame])
        )
        cv2.imwrite(str(run / name), image)
    check_flowcam(read(run))


@pytest.mark.parametrize(
    ("file", "change", "cause"),
    [
        ("run.lst", lambda text: text[:-40], r"line 20: \d+ columns, where 12 are named"),
        ("run.lst", lambda text: text.replace("017", "021", 1), "has list version 21"),
        ("run.lst", lambda text: text.replace("|700|", "|seven|"), "line 17: 'seven' is not a valid number"),
        ("run.csv", lambda text: text.replace("2024-04-18T", "04/08/2024 "), "could be day or month first"),
        ("run.ctx", lambda text: text.replace("=0.9", "=?"), "VolumeCF is '\\?'"),
    ],
)
def test_damaged_flowcam_files_name_the_cause(tmp_path, file, change, cause):
    run = flowcam_run(tmp_path / "run", export=file == "run.csv")
    edit(run / file, change)
    with pytest.raises(InputError, match=cause):
        read(run)


def test_a_noted_dilution_is_never_ignored_in_silence(tmp_path):
    run = flowcam_run(tmp_path / "run")
    edit(run / "run.ctx", lambda text: text.replace("SampleDilution=1", "SampleDilution=0.25"))
    assert "the run notes a dilution of 0.25" in read(run).counts["notes"][0]


def test_a_stuck_cell_in_vendor_crops_is_reported_apart():
    messages = [
        message("rois", n, crop(), crop(9), rois=[{"x": 300 + n % 2, "y": 50}, {"x": 40 * n, "y": 400}])
        for n in range(20)
    ]
    counts = play(messages).counts
    assert (counts["objects"], counts["suspects"]) == (40, 19)
    assert play(messages, drop_suspects=True).counts["objects"] == 21


def test_a_tow_runs_through_midnight_and_late_lines(tmp_path):
    hours = {"d365/h20": [(86_399_000, 1), (86_398_000, 1), (500, 11), (86_399_900, 6)], "d365/h21": [(1000, 11)]}
    tow = vpr_tow(tmp_path, hours, [("d365/h20", 86_399_900), ("d365/h20", 500), ("d365/h21", 7000)])
    played = read(tow, date="2023-12-31", utc_offset=0.0, volume_ml=100.0, bin_m=5.0)
    assert [(o.frame, o.time, o.depth_m and round(o.depth_m)) for o in played.objects] == [
        (2, pytest.approx(1704067199.9), 6),
        (3, 1704067200.5, 11),
        (5, 1704067207, None),
    ]
    assert (played.counts["run"], played.counts["volume_ml"], played.counts["per_litre"]) == ("CRUISE-vpr7", 500, 4)
    assert [cell["frames"]["processed"] for cell in played.counts["profile"]] == [2, 1, 2]
    assert (played.alerts, played.counts["problems"]) == (
        set(),
        {"a crop has no CTD line, and so no depth or volume": 1},
    )


def test_a_ctd_line_with_a_missing_column_keeps_its_frame(tmp_path):
    tow = vpr_tow(tmp_path, {"d123/h09": [(43_200_000 + n, 10 + n) for n in range(3)]}, [("d123/h09", 43_200_001)])
    edit(tow / "d123/h09ctd.dat", lambda text: decimal_commas(text.replace("8.2,11,", "11,")).upper())
    played = read(tow, data=tmp_path / "data", volume_ml=1.0)
    assert (frames_of(played.counts), [o.depth_m for o in played.objects]) == ({"processed": 3}, [None])
    assert played.counts["problems"] == {
        "h09ctd.dat: a CTD line has a missing or extra column, so its frame has no depth": 1
    }
    assert bodies(tmp_path / "data")[0]["sensors"]["pressure_dbar"] == 11


def test_ifcb_bins(tmp_path):
    ifcb_bin(tmp_path / "bins", "IFCB1_2010_123_030405")
    played = read(ifcb_bin(tmp_path / "bins"))
    new, old = played.finals
    assert (frames_of(new), new["objects"], new["volume_ml"], new["suspects"]) == ({"processed": 4}, 4, 5, 0)
    assert (old["objects"], old["volume_ml"]) == (4, None)
    assert [(o.frame, o.time) for o in played.objects[:2]] == [(0, 1704164655), (2, 1704164675)]
    assert np.array_equal(crop_pixels(played.pictures[2]), particle(5))


def test_a_cut_adc_file_gives_no_concentration(tmp_path):
    edit(next(ifcb_bin(tmp_path).glob("*.adc")), lambda text: "My bin\n" + "\n".join(text.split("\n")[:3]))
    counts = read(tmp_path).counts
    assert (counts["objects"], counts["per_litre"]) == (2, None)
    assert "the list is cut short" in counts["reason"]


def test_a_collage_is_never_taken_for_a_crop(tmp_path):
    counts = read(flowcam_run(tmp_path / "run", without=("collage_file",))).counts
    assert (counts["objects"], counts["with_picture"]) == (6, 0)


def test_a_cut_roi_file_keeps_the_count(tmp_path):
    os.truncate(next(ifcb_bin(tmp_path).glob("*.roi")), 3000)
    counts = read(tmp_path).counts
    assert (counts["objects"], counts["with_picture"], counts["problems"]) == (
        4,
        3,
        {"no picture: the .roi file is cut short": 1},
    )


@pytest.mark.parametrize(
    ("name", "codec", "options"),
    [("a.mkv", "ffv1", {}), ("a.mpg", "mpeg2video", {"flags": "+ildct+ilme", "qmax": "2"})],
)
def test_interlaced_video(tmp_path, name, codec, options):
    with av.open(tmp_path / name, "w") as file:
        stream = file.add_stream(codec, 30, options, width=320, height=240, pix_fmt="yuv420p")
        for n in range(10):
            woven = weave(water(n, drifting(n, 3)), water(50 + n, drifting(50 + n, 2)))
            file.mux(stream.encode(av.VideoFrame.from_ndarray(woven, format="gray")))
        file.mux(stream.encode())
    assert "needs --interlace" in refusal("process", tmp_path / name)
    done = streamer("process", tmp_path / name, "--interlace", "top-first", "--volume-ml", 5.1)
    assert "one exposure images 5.1 mL (5,100 mm³)" in done.stderr
    assert "50 objects, 102 mL; frames: 10 processed" in done.stdout
    device = streamer("process", f"camera:{tmp_path / name}", "--interlace", "top-first", status=2)
    assert "50 objects" in device.stdout
    assert "stopped giving pictures after 10 frames" in device.stderr


def write_frames(folder, count=11, first=0):
    folder.mkdir(parents=True)
    for n in range(count):
        cv2.imwrite(str(folder / f"f{n}.{'PNG' if n % 2 else 'bmp'}"), water(first + n, drifting(first + n, n % 4)))
    (folder / "._f0.png").write_bytes(b"left by macOS")
    return folder


def test_folders_and_zips_are_read_in_natural_order(tmp_path):
    folder = write_frames(tmp_path / "frames")
    expected = [n for n in range(11) for _ in range(n % 4)]
    assert [o.frame for o in read(folder).objects] == expected
    assert [o.frame for o in read(shutil.make_archive(folder, "zip", tmp_path, "frames")).objects] == expected
    assert read(folder, rois=True).counts["objects"] == 11


def test_a_damaged_frame_is_rejected_by_name(tmp_path):
    os.truncate(write_frames(tmp_path / "frames") / "f3.PNG", 500)
    (counts,) = process(tmp_path / "frames")
    assert frames_of(counts) == {"processed": 10, "rejected": 1}
    assert counts["problems"] == {"f3.PNG: an image is cut short, damaged or not an image": 1}


def test_two_recordings_with_one_name_are_not_pooled(tmp_path):
    first, second = process(write_frames(tmp_path / "a/frames"), write_frames(tmp_path / "b/frames", 4, first=50))
    assert (first["run"], first["objects"], second["objects"]) == ("frames", 15, 6)
    assert second["run"].startswith("frames-")


def test_a_mask_may_be_a_picture_and_names_stay_text(tmp_path):
    cv2.imwrite(
        str(tmp_path / "mask.png"), np.repeat([[255], [255], [255], [0]], 60, 0).repeat(320, 1).astype(np.uint8)
    )
    flags = "--mask", tmp_path / "mask.png", "--volume-ml", 4, "--objects", tmp_path / "objects.csv"
    assert process(write_frames(tmp_path / "=1+1"), *flags)[0]["volume_ml"] == 33
    assert {row["run"] for row in read_csv((tmp_path / "objects.csv").read_text())} == {"'=1+1"}


def test_a_zip_that_unpacks_without_end_is_refused_unread(tmp_path):
    with (
        zipfile.ZipFile(tmp_path / "bomb.zip", "w", zipfile.ZIP_BZIP2) as archive,
        archive.open("0.png", "w") as member,
    ):
        for _ in range(20):
            member.write(bytes(2**20))
    assert "unpacks to over" in refusal("process", tmp_path / "bomb.zip")


def test_what_is_no_source_is_refused(tmp_path):
    (tmp_path / "notes.txt").write_text("hello\n" * 500)
    assert "is not a FlowCam run" in refusal("process", tmp_path / "notes.txt")
    assert "There is no file or folder" in refusal("process", tmp_path / "absent")
    (flowcam_run(tmp_path / "run") / "run.lst").unlink()
    assert "not that run's list of particles" in refusal("process", tmp_path / "run")


@given(st.floats(-1e9, 1e9), st.integers(0, 10**9), st.sampled_from([",.", ".,", " ,"]))
def test_numbers_read_the_same_in_any_convention(real, whole, marks):
    spelling = str.maketrans(",.", marks)
    assert parse_number(f"{real:,.4f}".translate(spelling)) == float(f"{real:.4f}")
    assert parse_number(f"{whole:,}".translate(spelling), whole=True) == whole


def test_names_sort_by_their_numbers_in_any_case():
    names = ["01.png", "1.png", "2.png", "10.png", "a.png", "B2/9.png", "b2/10.png", "b10/1.png", "c" + "9" * 5000]
    assert sorted([*names[4:], *names[3::-1]], key=natural_order) == names
