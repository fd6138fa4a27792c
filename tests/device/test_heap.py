import platform
import subprocess
import sys

import pytest

PROGRAM = """
import resource, threading
from mlgraph.gpu import heap

def resident():
    return int(open("/proc/self/statm").read().split()[1]) * resource.getpagesize()

def work():
    before = resident()
    blocks = [bytearray(100_000) for _ in range(100)]
    del blocks
    kept = resident()
    heap.release()
    print(kept - before, resident() - before)

bytearray(9 << 20)  # as any use of a large array does, this raises how much glibc keeps
threading.Thread(target=work).start()
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="other allocators keep less")
def test_what_a_thread_has_freed_goes_back_to_the_system():
    kept, left = map(int, subprocess.check_output([sys.executable, "-c", PROGRAM]).split())
    assert kept > 8_000_000
    assert left < 1_000_000
