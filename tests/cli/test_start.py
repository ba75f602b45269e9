import subprocess
import sys


def test_the_command_line_loads_no_heavy_library():
    # NumPy would also start its threads before `cli` has limited them.
    code = "import sys, streamer.cli; print({'numpy', 'cv2', 'scipy', 'zmq', 'rich'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout == "set()\n"
