import subprocess
import sys

_COUNT_FRESH_PAGES = """
import resource
from types import SimpleNamespace as Stub
from framedrift.daemon.outputs.heap import HeapTrimmer

def fresh_pages():
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    for _ in range(20):
        bytearray(1920 * 1080)
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before

trimmer = HeapTrimmer()
trimmer.thrifty(lambda moving, fixed: None)(None, None)
print(fresh_pages())
trimmer.result(Stub(frame=Stub(clock_s=0), estimate=Stub(signals={})))
print(fresh_pages())
"""


def test_frames_reuse_their_memory_again_after_a_network_run():
    during, after = map(int, subprocess.check_output([sys.executable, "-c", _COUNT_FRESH_PAGES]).split())
    assert after < during / 5
