import os
import socket
import time
from contextlib import closing, suppress
from functools import reduce

import pytest
from helpers import play
from hypothesis import given
from hypothesis import strategies as st
from rig import message
from water import crop

from streamer.base.config import Sensors
from streamer.base.errors import InputError
from streamer.base.wire import Header
from streamer.sources.sensors import SensorLog, lines

NOON = 1704196800


def sentence(content):
    return f"${content}*{reduce(int.__xor__, content.encode()):02X}"


def gga(lat="4415.00,N", lon="06330.00,W", quality=1):
    return sentence(f"GPGGA,120000.00,{lat},{lon},{quality},08,0.9,5.0,M,,M,,")


def places(tmp_path, log, times, **flags):
    (tmp_path / "gps.log").write_text("\r\n".join(log))
    played = play(
        (message("rois", n, crop(), time=t) for n, t in enumerate(times)), nmea=[str(tmp_path / "gps.log")], **flags
    )
    return [(o.lat, o.lon) for o in played.objects], played.counts


def test_bad_fixes_are_counted_by_name_and_make_no_position(tmp_path):
    bad = [gga("9100.00,N"), gga("4496.00,N"), gga(",", ",", 0), gga(quality=0), gga()[:-2] + "00", gga("4415.00,")]
    log = [f"2024-01-02T11:00:00Z {gga()}", *(f"2024-01-02T12:00:00Z {line}" for line in bad)]
    found, counts = places(tmp_path, log, [NOON])
    assert (found, counts["problems"]) == ([(None, None)], {"no position: no fix within 10 s of the frame": 1})
    assert counts["sensor_problems"] == {
        "gps.log: a latitude is beyond 90 or a longitude beyond 180 degrees": 1,
        "gps.log: a position has 60 or more minutes of arc": 1,
        "gps.log: the receiver has no fix": 2,
        "gps.log: a sentence has a wrong checksum": 1,
        "gps.log: a position lacks its hemisphere": 1,
    }


def test_an_old_fix_is_not_used(tmp_path):
    found, _ = places(tmp_path, [f"2024-01-02T12:00:00Z {gga()}"], [NOON + 3, NOON + 3.1], max_age_s=3.0)
    assert found == [(44.25, -63.5), (None, None)]


@pytest.mark.parametrize("date", ["02,01,2024", "18,05,2004"])
def test_a_bare_log_is_placed_by_its_own_dates_even_1024_weeks_early(tmp_path, date):
    assert places(tmp_path, [sentence(f"GPZDA,115959.00,{date},00,00"), gga()], [NOON])[0] == [(44.25, -63.5)]


def test_a_log_without_times_is_refused(tmp_path):
    with pytest.raises(InputError, match="a line has no date and time"):
        places(tmp_path, [gga()], [NOON])


def test_a_headers_own_bad_position_costs_only_the_position():
    played = play([message("rois", 0, crop(), lat=91, lon=3, depth_m=5)])
    assert [(o.lat, o.lon, o.depth_m) for o in played.objects] == [(None, None, 5)]
    assert played.counts["problems"] == {"the header's lat is not valid": 1}


def test_depth_comes_from_pressure():
    assert play([message("rois", 0, crop(), sensors={"pressure_dbar": 100})]).objects[0].depth_m == pytest.approx(
        99.164, abs=1e-3
    )


@pytest.mark.skipif(not hasattr(os, "openpty"), reason="needs a pseudo-terminal to stand in for a serial port")
def test_udp_and_serial():
    with socket.socket(type=socket.SOCK_DGRAM) as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    controller, device = os.openpty()
    settings = Sensors(nmea=[f"udp:{port}"], tsg=[f"serial:{os.ttyname(device)}:9600"])
    with closing(SensorLog(settings, live=True)) as log, socket.socket(type=socket.SOCK_DGRAM) as sender:
        header, deadline = Header(source="s", run="r", seq=0, time=time.time()), time.monotonic() + 8
        while not (header.lat and header.sensors) and time.monotonic() < deadline:
            sender.sendto(gga().encode(), ("127.0.0.1", port))
            os.write(controller, b" 12.3456,  3.81234,  32.9876, 1495.678\r\n")
            time.sleep(0.05)
            log.place(header)
    os.close(controller)
    os.close(device)
    assert (header.lat, header.sensors["tsg_temperature_c"], header.sensors["tsg_salinity"]) == (
        44.25,
        12.3456,
        32.9876,
    )


@given(
    st.sampled_from(["GGA", "RMC", "GLL", "ZDA"]),
    st.lists(
        st.sampled_from(["", "N", "W", "A", "1", "99", "-1", "nan", "4415.0", "06330.0", "120000", "é"]), max_size=14
    ),
)
def test_no_sentence_gives_an_impossible_position(kind, fields):
    reading = None
    with suppress(lines.BadLineError):
        reading = lines.Nmea()(f"$GP{kind},{','.join(fields)}")
    assert reading is None or (abs(reading.values["lat"]) <= 90 and abs(reading.values["lon"]) <= 180)
