"""The real daemon, through real sockets and signals."""

import json
import os
import shutil
import signal
import socket
import subprocess
import urllib.error
import urllib.request

import cv2
import imagezmq
import numpy as np
import pytest
import trials
from helpers import counts_of, frames_of, process, read_csv, shape_crop, stored_objects, streamer, weave
from instruments import flowcam_run
from prometheus_client.parser import text_string_to_metric_families
from rig import STREAMER, frame, free_address, message, rig
from trials import query
from water import crop, drifting, water

from streamer.sources.simulator import Simulator
from streamer.store.folder import Folder
from streamer.store.pictures import pictures_of

PICTURES = [water(n, drifting(n, 3)) for n in range(40)]


@pytest.fixture
def spawn():
    started = []

    def start(*arguments, **options):
        started.append(subprocess.Popen([*STREAMER, *map(str, arguments)], **options))
        return started[-1]

    yield start
    for each in started:
        with each:
            each.kill()


def get(bench, path, **headers):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with opener.open(urllib.request.Request(f"http://{bench.http}{path}", headers=headers)) as response:
            return response.status, response.read().decode()
    except urllib.error.HTTPError as error:
        with error:
            return error.code, ""


def test_bad_messages_gaps_and_repeats_are_counted_exactly(bench):
    bench.start()
    camera = bench.camera()
    for seq in range(34):
        parts = frame(PICTURES[seq], seq, volume_ml=2)
        if seq == 10:
            for bad in (
                [b"frame", b"", parts[2]],
                [b"frame", parts[1][:30], parts[2]],
                [*parts[:2], parts[2][:38_400]],
            ):
                camera.send(bad)
        elif seq not in (20, 21, 22):
            for _ in range(10):
                camera.send(parts)
    camera.send(message("end", 34))
    final = bench.final()
    assert frames_of(final) == {"processed": 30, "rejected": 1, "lost": 3, "repeated": 270}
    assert (final["objects"], final["volume_ml"], final["per_litre"], final["stored"]) == (90, 60, 1500, True)
    assert final["problems"] == {"the payload's length does not match width, height, channels and dtype": 1}
    assert bench.until("status")["unreadable_reasons"] == {"the header is empty": 1, "the header is not valid JSON": 1}


def test_two_sources_with_equal_times_and_numbers_stay_apart(tmp_path):
    with rig(tmp_path, feeds=2) as bench:
        bench.subscriber.subscribe("objects")
        bench.start()
        for count, camera in enumerate([bench.camera(0), bench.camera(1)], 1):
            camera.send(message("rois", 0, *[crop()] * count, source=f"cam{count}", run="../x"))
            camera.send(message("end", 1, source=f"cam{count}", run="../x"))
            assert (bench.final()["source"], len(bench.topic("objects")[-1]["objects"])) == (f"cam{count}", count)
        rows = query(bench.data, "SELECT objects.id, source, run FROM objects JOIN runs ON runs.id = run_id")
    assert rows == [(1, "cam1", "../x"), (2, "cam2", "../x"), (3, "cam2", "../x")]


def test_feed_and_daemon_restart_in_either_order(bench, spawn, tmp_path):
    run = flowcam_run(tmp_path / "run")
    feed = spawn("feed", run, "--bind", bench.feeds[0], "--speed", 2)
    bench.start()
    bench.until("counts", lambda body: body["objects"] >= 2)
    feed.kill()
    assert bench.stop() == 0
    assert bench.until("window")["partial"]
    before = bench.topic("counts")[-1]["frames"]["processed"]
    bench.start()
    assert bench.until("counts")["frames"]["processed"] >= before
    assert spawn("feed", run, "--bind", bench.feeds[0], "--speed", "max").wait(30) == 0
    final = bench.final()
    assert (final["frames"]["processed"], final["frames"]["lost"], final["objects"]) == (12, 0, 6)
    assert final["frames"]["repeated"] >= before
    assert final["classes"] == process(run)[0]["classes"]


def test_after_a_crash_the_gap_is_lost_and_frames_sent_again_are_repeated(bench):
    bench.start()
    camera = bench.camera()
    for seq in range(5):
        camera.send(message("rois", seq, crop()))
    bench.until("counts", lambda body: body["objects"] == 5)
    bench.stop(signal.SIGKILL)
    bench.start()
    camera.await_subscriber()
    for parts in [*(message("rois", seq, crop()) for seq in (3, 4, 9)), message("end", 10)]:
        camera.send(parts)
    assert frames_of(bench.final()) == {"processed": 6, "lost": 4, "repeated": 2}
    assert [window["objects"] for window in bench.topic("window")] == [6]


@pytest.mark.parametrize("workers", [1, 2])
def test_one_scene_gives_the_same_crops_and_labels_on_every_route(bench, tmp_path, shapes_model, workers):
    rng, folder, saved = np.random.default_rng(0), tmp_path / "frames", tmp_path / "saved"
    folder.mkdir()
    saved.mkdir()

    def exposure(n):
        image = water(n, shape=(240, 480))
        for row, kind in enumerate(rng.choice(["ring", "rod", "cross"], 2)):
            image[10 + 120 * row :, 5 + (n * 67 + row * 99) % 380 :][:90, :90] = shape_crop(kind, rng)
        return image

    for n in range(15):
        cv2.imwrite(str(folder / f"{n}.png"), weave(exposure(2 * n), exposure(2 * n + 1)))
    bench.start("--model", shapes_model, "--workers", workers)
    streamer("feed", folder, "--bind", bench.feeds[0], "--interlace", "top-first", "--speed", "max")
    live = bench.final()
    (offline,) = process(folder, "--model", shapes_model, "--interlace", "top-first", "--data", tmp_path / "again")
    found = []
    for data in (bench.data, tmp_path / "again"):
        with Folder(data) as stored:
            pictures = pictures_of(stored.db, list(range(99)))
        names = "frame", "field", "x", "y", "label", "probability", "counted_as"
        found.append([(*map(each.get, names), pictures[each["id"]].tolist()) for each in stored_objects(data)])
    rows = found[0]
    assert (live["objects"], live["classes"], rows) == (60, offline["classes"], found[1])
    for n, row in enumerate(rows):
        cv2.imwrite(str(saved / f"{n}.png"), np.array(row[-1], np.uint8))
    classified = read_csv(streamer("classify", saved, "--model", shapes_model).stdout)
    assert [(c["label"], float(c["probability"]), c["counted_as"]) for c in classified] == [row[4:7] for row in rows]


def test_silence_gives_an_alert_and_windows_with_no_data(bench):
    (bench.folder / "quick.toml").write_text("silence_s = 1\nwindow_s = 1")
    bench.start(bench.folder / "quick.toml")
    camera = bench.camera()
    camera.send(message("rois", 0, *[crop()] * 5, time=100, volume_ml=500))
    camera.send(message("rois", 1, time=101, volume_ml=500))
    bench.until("window", lambda body: body["start"] == 102)
    assert [(w["per_litre"], w["volume_ml"]) for w in bench.topic("window")[:3]] == [(10, 500), (0, 500), (None, None)]
    assert (bench.topic("alert")[-1]["kind"], bench.topic("alert")[-1]["state"]) == ("feed-silent", "raised")
    assert query(bench.data, "SELECT kind, state FROM alerts")[-1] == ("feed-silent", "raised")


def test_a_minimum_size_without_a_pixel_size_rejects_frames_loudly(bench):
    bench.start("--min-size-um", 50)
    camera = bench.camera()
    for seq in range(6):
        camera.send(frame(PICTURES[seq], seq))
    bench.alert("bad-frames")
    assert "needs a pixel size" in next(iter(bench.until("counts")["problems"]))


def test_a_quiet_folder_is_told_from_a_dead_bridge(bench, spawn, tmp_path):
    (tmp_path / "empty").mkdir()
    (tmp_path / "quick.toml").write_text("silence_s = 2")
    bridge = spawn("feed", tmp_path / "empty", "--follow", "--bind", bench.feeds[0])
    bench.start(tmp_path / "quick.toml")
    assert (
        bench.until("status", lambda body: body["uptime_s"] > 2.5 and body["feeds"][0]["state"] == "quiet")["alerts"]
        == []
    )
    bridge.terminate()
    assert bridge.wait(10) == 0
    assert bench.alert("feed-silent")["subject"] == bench.feeds[0]


def test_sighup_swaps_the_model_and_rules_and_survives_a_bad_file(bench, shapes, shapes_model, tmp_path):
    (settings := tmp_path / "ship.toml").write_text("window_s = 1")
    bench.start(settings, "--workers", 2)
    camera, rod, sent = bench.camera(), (shapes / "rod/0.png").read_bytes(), 0

    def reload_and_send_until(topic, test):
        nonlocal sent
        bench.process.send_signal(signal.SIGHUP)
        for _ in range(1000):
            camera.send(message("rois", sent, rod, volume_ml=1))
            sent += 1
            if found := [body for name, body in bench.receive(0.02) if name == topic and test(body)]:
                return found[0]
        raise TimeoutError(bench.log())

    reload_and_send_until("counts", lambda body: body["objects"])
    shutil.copy(shapes_model, tmp_path / "new.model")
    settings.write_text('window_s = 1\nmodel = "new.model"\n[[alerts]]\nof = "rod"\nabove_per_litre = 100')
    assert (
        "rod is at 1000 per litre"
        in reload_and_send_until("alert", lambda body: body["kind"] == "abundance")["message"]
    )
    os.truncate(tmp_path / "new.model", 1000)
    assert (
        "new.model is damaged"
        in reload_and_send_until("alert", lambda body: body["kind"] == "reload-failed")["message"]
    )
    camera.send(message("end", sent))
    bench.until("counts", lambda body: body.get("closed") == "end")
    old, new = ([c for c in bench.topic("counts") if c["part"] == part][-1] for part in (1, 2))
    assert (old["final"], counts_of(old), counts_of(new)) == (
        True,
        {"unknown": old["objects"]},
        {"rod": sent - old["objects"]},
    )
    assert frames_of(old).keys() == frames_of(new).keys() == {"processed"}


def test_a_dead_worker_is_replaced_and_no_frame_is_lost(bench):
    bench.start("--workers", 2)
    camera = bench.camera()
    for worker in bench.processes()[1:]:
        worker.kill()
    for parts in [*(frame(picture, seq) for seq, picture in enumerate(PICTURES)), message("end", 40)]:
        camera.send(parts)
    final = bench.final()
    assert (frames_of(final), final["objects"]) == ({"processed": 40}, 120)
    assert "A worker died" in bench.log()


def test_http_status_and_watch(bench, spawn):
    bench.start()
    watch = spawn("watch", bench.publish, stdout=subprocess.PIPE, text=True)
    bench.camera().send(message("rois", 0, crop(), run='a"\n[b]\x1b', volume_ml=4))
    counts = bench.until("counts")
    assert json.loads(get(bench, "/api/counts")[1]) == [counts]
    assert json.loads(get(bench, "/api/status")[1])["objects"] == 1
    assert [get(bench, "/healthz")[0], get(bench, "/healthz", Host="evil.example")[0]] == [200, 400]
    metrics = {m.name: m.samples for m in text_string_to_metric_families(get(bench, "/metrics")[1])}
    assert [(s.labels["run"], s.value) for s in metrics["streamer_per_litre"]] == [(counts["run"], 250)]
    assert json.loads(streamer("status", bench.publish, "--json").stdout)["frames"]["processed"] == 1
    assert next(line for line in watch.stdout if line.startswith("cam /")).strip() == 'cam / a"\\n[b]\\x1b'


def test_systemd_hears_ready_watchdog_and_stopping(bench, tmp_path):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(f"\0streamer-test-{os.getpid()}")
        systemd.settimeout(20)
        bench.start(env=os.environ | {"NOTIFY_SOCKET": f"@streamer-test-{os.getpid()}", "JOURNAL_STREAM": "1:2"})
        assert [systemd.recv(99) for _ in range(3)] == [b"READY=1", b"WATCHDOG=1", b"WATCHDOG=1"]
        bench.stop()
        assert next(text for text in iter(lambda: systemd.recv(99), None) if text != b"WATCHDOG=1") == b"STOPPING=1"
    assert bench.log().startswith("<6>Reading")


def test_curve_admits_only_listed_keys(bench, spawn, tmp_path):
    for name in ("ship/daemon", "bridge/bridge", "lab/scientist", "stranger"):
        streamer("keys", tmp_path / name)
    (tmp_path / "ship.toml").write_text(
        '[curve]\nsecret_key = "ship/daemon.key_secret"\nallowed_keys = "lab"\nfeed_key = "bridge/bridge.key"'
    )
    bench.start(tmp_path / "ship.toml", wait=False)
    keys = "--secret-key", tmp_path / "bridge/bridge.key_secret", "--allowed-keys", tmp_path / "ship"
    streamer("feed", flowcam_run(tmp_path / "run"), "--bind", bench.feeds[0], "--speed", 8, *keys)

    def status(key):
        return spawn(
            "status",
            bench.publish,
            "--json",
            "--server-key",
            tmp_path / "ship/daemon.key",
            "--secret-key",
            tmp_path / key,
            stdout=subprocess.PIPE,
        )

    assert status("stranger.key_secret").wait() == 1
    assert json.loads(status("lab/scientist.key_secret").communicate()[0])["objects"] == 6
    assert list(bench.receive()) == []
    assert (tmp_path / "stranger.key_secret").stat().st_mode & 0o077 == 0


@pytest.mark.parametrize("scheme", ["imagezmq", "imagezmq-sub"])
def test_imagezmq_senders(bench, spawn, scheme):
    address = free_address()
    bench.start()
    spawn("feed", f"{scheme}:{address}", "--bind", bench.feeds[0], "--volume-ml", 2)
    with imagezmq.ImageSender(address, REQ_REP=scheme == "imagezmq") as sender:
        bench.until("status", lambda body: body["feeds"][0]["state"] == "quiet")
        for n, picture in enumerate(PICTURES[:10]):
            if n % 2:
                sender.send_jpg("pi", cv2.imencode(".jpg", picture)[1])
            else:
                sender.send_image("pi", np.dstack([picture] * 3))
        counts = bench.until("counts", lambda body: body["frames"]["processed"] == 10)
    assert (counts["source"], counts["objects"], counts["volume_ml"]) == ("pi", 30, 20)


def test_the_demo_counts_what_the_simulator_drew():
    output = streamer("demo", "--seconds", 3, "--json", "--http", "off", "--publish", free_address()).stdout
    final = [body for body in map(json.loads, output.splitlines()) if body["topic"] == "counts"][-1]
    simulator = Simulator(0, 90)
    assert len(list(simulator.read())) == 91
    assert (final["final"], frames_of(final), final["volume_ml"]) == (True, {"processed": 90}, 918)
    assert final["objects"] == simulator.drawn.total()
    simulator.drawn["unknown"] = simulator.drawn.pop("radiolarian")
    assert {name: final["classes"][name]["count"] for name in simulator.drawn} == pytest.approx(simulator.drawn, abs=2)


@pytest.mark.parametrize(
    ("trial", "size"),
    [(trials.kills, [6]), (trials.disk_full, []), (trials.stalled_relay, []), (trials.bad_input, [2000])],
)
def test_quick_trials(tmp_path, trial, size):
    result = trial(tmp_path, *size)
    assert result["passed"], result


def test_a_reloaded_setting_starts_a_part_and_each_final_message_has_its_profile(bench, tmp_path):
    (settings := tmp_path / "ship.toml").write_text("bin_m = 5")
    bench.start(settings)
    camera = bench.camera()
    camera.send(message("rois", 0, crop(), crop(), volume_ml=500, depth_m=7))
    bench.until("counts")
    settings.write_text("bin_m = 5\n[instrument]\nmin_focus = 0.001")
    bench.process.send_signal(signal.SIGHUP)
    bench.until("status", lambda body: "The model is now" in bench.log())
    camera.send(message("rois", 1, crop(), volume_ml=100, depth_m=12))
    camera.send(message("end", 2))
    found = [
        (c["part"], c["closed"], c["settings"].get("min_focus"), [(b["top_m"], b["per_litre"]) for b in c["profile"]])
        for c in (bench.final(), bench.final())
    ]
    assert found == [(1, "settings", None, [(5, 4)]), (2, "end", 0.001, [(10, 10)])]
