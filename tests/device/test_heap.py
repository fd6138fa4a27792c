import platform
import subprocess
import sys

import pytest

PROGRAM = """
import resource, sys, threading
from mlgraph.gpu import heap

def resident():
    return int(open("/proc/self/statm").read().split()[1]) * resource.getpagesize()

def work():
    blocks = [bytearray(100_000) for _ in range(100)]
    del blocks
    print(resident() - before)
    getattr(heap, sys.argv[1])()

bytearray(9 << 20)  # as any use of a large array does, this raises how much glibc keeps
before, thread = resident(), threading.Thread(target=work)
thread.start()
thread.join()
print(resident() - before)
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="other allocators keep less")
@pytest.mark.parametrize("function", ["release", "release_on_exit"])
def test_what_a_thread_has_freed_goes_back_to_the_system(function):
    kept, left = map(int, subprocess.check_output([sys.executable, "-c", PROGRAM, function]).split())
    assert kept > 8_000_000
    assert left < 1_000_000
