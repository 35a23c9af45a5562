"""Stands in for PyTorch, and checks the calls that it gets.

Its allocator reserves exactly the most that has been live, and one byte more with
expandable segments, so that a test can tell the modes apart. $STAND_IN picks a defect.
"""

import atexit
import itertools
import os
import sys
from types import SimpleNamespace

__version__ = "0.0-stand-in"

_defect = os.environ.get("STAND_IN")
if _defect == "absent":
    raise ModuleNotFoundError("No module named 'torch'")

_settings = os.environ.get("PYTORCH_CUDA_ALLOC_CONF")
assert _settings in (None, "expandable_segments:True"), "the user's settings were passed on"
assert _settings == os.environ.get("PYTORCH_ALLOC_CONF")
_expandable = _settings is not None and _defect != "never expandable"

_state = SimpleNamespace(card=None, live_bytes=0, reserved=0)
_handles = itertools.count(0x1000)
_streams, _used_streams, _live = set(), set(), {}


class _Stream:
    def __init__(self):
        assert _state.card is not None
        self.cuda_stream = next(_handles)
        _streams.add(self.cuda_stream)


def _alloc(size, stream, /):
    assert type(size) is int and size > 0 and stream in _streams
    if _defect == "full":
        raise RuntimeError("CUDA out of memory.")
    _used_streams.add(stream)
    address = next(_handles)
    _live[address] = size
    _state.live_bytes += size
    _state.reserved = max(_state.reserved, _state.live_bytes + _expandable)
    return address


def _delete(address, /):
    _state.live_bytes -= _live.pop(address)


def _set_device(card, /):
    assert card == 0
    _state.card = card


def _reset_peak_memory_stats():
    assert not _live, "the last pass left blocks live"


@atexit.register
def _check_the_end():
    if _defect is None and (_live or _used_streams != _streams):
        print("blocks are left live, or a stream went unused", file=sys.stderr, flush=True)
        os._exit(1)


_C = SimpleNamespace(_cuda_cudaCachingAllocator_raw_alloc=_alloc, _cuda_cudaCachingAllocator_raw_delete=_delete)
cuda = SimpleNamespace(
    is_available=lambda: _defect != "no CUDA",
    set_device=_set_device,
    synchronize=lambda: None,
    Stream=_Stream,
    reset_peak_memory_stats=_reset_peak_memory_stats,
    max_memory_reserved=lambda: _state.reserved,
    memory_snapshot=lambda: [{"is_expandable": _expandable}],
)
