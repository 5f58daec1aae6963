import subprocess
import sys

PROGRAM = """
import os, signal, sys, threading, time
signal.signal(signal.SIGTERM, lambda *_: sys.exit("cleaned up"))
(thread := threading.Thread(target=__import__, args=["urbanloc.vision.sfm.two_view"])).start()
thread.join()
os.kill(os.getpid(), signal.SIGTERM)
time.sleep(60)
"""


def test_loading_pycolmap_leaves_the_handler_of_sigterm_alone():
    ended = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, text=True)
    assert (ended.returncode, ended.stderr) == (1, "cleaned up\n")
