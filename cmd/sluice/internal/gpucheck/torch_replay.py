"""Replays a trace through PyTorch's caching allocator, and prints one JSON object.

Usage: torch_replay.py TRACE CARD PASSES

TRACE has only lines of "a SLOT BYTES STREAM" and "f SLOT", with slots and streams
that count up from 0. The environment sets the allocator's mode.
"""

import json
import operator
import sys
import time


def read_events(path, new_stream):
    """Returns (slot, size, stream handle) for each event. A free has size 0."""
    events, streams = [], {}
    with open(path) as lines:
        for line in lines:
            kind, *numbers = line.split()
            if kind == "f":
                events.append((int(numbers[0]), 0, 0))
                continue
            slot, size, stream = map(int, numbers)
            if stream not in streams:
                streams[stream] = new_stream()
            events.append((slot, size, streams[stream].cuda_stream))
    return events


def left_live(events):
    """Returns the slots whose last event is an allocation."""
    last_size = {slot: size for slot, size, _ in events}
    return [slot for slot, size in last_size.items() if size]


def play(events, blocks, alloc, free):
    """Returns the nanoseconds that an event took on average."""
    start = time.perf_counter_ns()
    for slot, size, stream in events:
        if size:
            blocks[slot] = alloc(size, stream)
        else:
            free(blocks[slot])
    return (time.perf_counter_ns() - start) / len(events)


def measure(torch, path, card, count):
    torch.cuda.set_device(card)
    torch.cuda.synchronize()  # Making the context is no part of the first pass.
    events = read_events(path, torch.cuda.Stream)
    leftover = left_live(events)
    blocks = [0] * (1 + max(slot for slot, _, _ in events))
    # These are what torch.cuda.caching_allocator_alloc and _delete call. The first
    # of those adds checks in Python, which would be timed as if they were the allocator.
    alloc = torch._C._cuda_cudaCachingAllocator_raw_alloc
    free = torch._C._cuda_cudaCachingAllocator_raw_delete

    passes, loop_times = [], []
    for _ in range(count):
        # The same loop, with built-in functions that do nothing worth timing.
        loop_times.append(play(events, blocks, operator.is_, callable))
        torch.cuda.reset_peak_memory_stats()
        ns_per_op = play(events, blocks, alloc, free)
        passes.append({"peak_reserved": torch.cuda.max_memory_reserved(), "ns_per_op": ns_per_op})
        for slot in leftover:
            free(blocks[slot])
    expandable = any(segment.get("is_expandable") for segment in torch.cuda.memory_snapshot())
    return {"version": str(torch.__version__), "expandable": expandable, "passes": passes, "loop_ns_per_op": loop_times}


def main(path, card, count):
    try:
        import torch
    except ImportError as error:
        return {"skipped": f"python3 cannot import torch: {error}"}
    if not torch.cuda.is_available():
        return {"skipped": f"torch {torch.__version__} has no CUDA here"}
    return measure(torch, path, int(card), int(count))


if __name__ == "__main__":
    print(json.dumps(main(*sys.argv[1:])))
