import subprocess
import sys

# Python 3.14 and macOS do not start processes by a fork. A worker ends with no clean-up.
KILLED_AFTER_A_BAR = """
import multiprocessing, os
multiprocessing.set_start_method("spawn")
from inference.progress import Progress
print(sum(Progress(range(3), delay=60)), flush=True)
os._exit(0)
"""


def test_a_process_that_showed_progress_leaves_no_warning_behind():
    done = subprocess.run(
        [sys.executable, "-c", KILLED_AFTER_A_BAR], capture_output=True, text=True
    )

    assert done.stdout == "3\n"
    assert "leaked semaphore" not in done.stderr
