package customdevice

// #include "calls.h"
import "C"

import "slices"

var requiredSlots = []C.int{
	C.SL_set_device, C.SL_get_device, C.SL_get_device_count, C.SL_get_device_list,
	C.SL_create_event, C.SL_record_event, C.SL_destroy_event, C.SL_synchronize_event,
	C.SL_device_memory_allocate, C.SL_device_memory_deallocate,
	C.SL_memory_copy_h2d, C.SL_memory_copy_d2h, C.SL_memory_copy_d2d,
}

const (
	withoutAsync  = "every copy waits for its stream and blocks the caller"
	withoutPinned = "host buffers are ordinary pages, so transfers may be slower"
)

// optionalSlots are those whose absence costs something, in the table's order.
var optionalSlots = []struct {
	slot C.int
	cost string
}{
	{C.SL_create_stream, "all streams are one queue, and copies are synchronous"},
	{C.SL_destroy_stream, "a closed stream is kept for the next one, and not given back to the plugin"},
	{C.SL_query_stream, "whether a stream is idle can only be learnt from an event"},
	{C.SL_query_event, "a blocked thread must tell when work is done, so other streams reuse memory later"},
	{C.SL_synchronize_device, "work on a borrowed stream cannot be waited for once that stream is closed"},
	{C.SL_synchronize_stream, "waiting for a stream takes an event, or a wait for the whole device"},
	{C.SL_stream_wait_event, "the host waits whenever one stream depends on another"},
	{C.SL_device_memory_set, "a fill is an upload"},
	{C.SL_host_memory_allocate, withoutPinned},
	{C.SL_host_memory_deallocate, withoutPinned},
	{C.SL_memory_copy_p2p, "without async_memory_copy_p2p too, copies between cards pass through the host"},
	{C.SL_async_memory_copy_h2d, withoutAsync},
	{C.SL_async_memory_copy_d2h, withoutAsync},
	{C.SL_async_memory_copy_d2d, withoutAsync},
	{C.SL_async_memory_copy_p2p, "a copy between cards waits for its stream and blocks the caller"},
	{C.SL_device_memory_stats, "the capacity is unknown, so a request that cannot fit reaches the plugin"},
	{C.SL_device_min_chunk_size, "buffers have only the alignment that the plugin's allocations happen to have"},
	{C.SL_device_max_alloc_size, "one allocation is taken to be limited only by free memory"},
	{C.SL_device_extra_padding_size, "buffers have no padding, so kernels must stay within them"},
}

func slotName(slot C.int) string { return C.GoString(C.sl_plugin_slot_name(slot)) }

// has reports whether the plugin fills all of the slots.
func (l *library) has(slots ...C.int) bool {
	return !slices.ContainsFunc(slots, func(slot C.int) bool { return !bool(C.sl_plugin_has(l.c, slot)) })
}

// absent names those of the slots that the plugin leaves empty.
func (l *library) absent(slots ...C.int) (names []string) {
	for _, slot := range slots {
		if !l.has(slot) {
			names = append(names, slotName(slot))
		}
	}
	return names
}

func (l *library) missing() (all []MissingSlot) {
	for _, optional := range optionalSlots {
		if !l.has(optional.slot) {
			all = append(all, MissingSlot{Name: slotName(optional.slot), Cost: optional.cost})
		}
	}
	return all
}
