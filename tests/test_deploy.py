import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from rig import free_address

PROJECT = Path(__file__).parents[1]


def run(*command, status=0, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout + done.stderr


@pytest.mark.parametrize("name", ["streamer.service", "streamer-bridge.service"])
def test_units_are_valid_and_hardened(tmp_path, name):
    if not shutil.which("systemd-analyze"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs systemd-analyze")
    # The check insists that the programs exist.
    text = re.sub(r"(?m)^(Exec\w+=)\S+", rf"\1{shutil.which('true')}", (PROJECT / "systemd" / name).read_text())
    (tmp_path / name).write_text(text)
    assert run("systemd-analyze", "verify", "--recursive-errors=no", tmp_path / name) == ""
    report = run("systemd-analyze", "security", "--offline=true", tmp_path / name)
    assert float(re.search(r"exposure level for \S+ ([\d.]+)", report)[1]) < 3


@pytest.mark.timeout(800)
@pytest.mark.skipif(sys.platform != "linux", reason="the installer is for Linux")
def test_the_bundle_installs_upgrades_and_rolls_back_with_no_index(tmp_path):
    bundle, prefix = tmp_path / "bundle", tmp_path / "opt"
    run(sys.executable, "-B", PROJECT / "deploy/bundle.py", bundle)
    install = sys.executable, bundle / "install.py", "--prefix", prefix, "--no-service"
    ashore = {name: value for name, value in os.environ.items() if not name.startswith("PIP_")}
    aboard = {"env": ashore | {"PIP_NO_INDEX": "1", "PIP_COMPILE": "0", "PIP_CONFIG_FILE": os.devnull}, "cwd": tmp_path}
    assert "no earlier release" in run(*install, "--rollback", status=1, **aboard)
    run(*install, **aboard)
    first = (prefix / "current").resolve()
    run(*install, **aboard)
    assert (prefix / "current").resolve() != (prefix / "previous").resolve() == first
    run(*install, "--rollback", **aboard)
    assert (prefix / "current").resolve() == first

    demo = run(
        prefix / "current/bin/streamer",
        "demo",
        "--seconds",
        1,
        "--json",
        "--http",
        "off",
        "--publish",
        free_address(),
        **aboard,
    )
    counts = [json.loads(line) for line in demo.splitlines() if line.startswith('{"topic":"counts"')]
    assert counts[-1]["frames"]["processed"] == 30
    os.truncate(next(bundle.glob("wheels/numpy-*")), 1000)
    assert "is missing or damaged" in run(*install, status=1, **aboard)
    shutil.rmtree(prefix)
