package customdevice

// #include "calls.h"
import "C"

// habit is a way in which a vendor's plugin departs from the ABI, with its remedy.
type habit struct {
	Habit
	apply func(*remedies)
	flag  *flag // the remedy, if that is a setting in the environment
}

// remedies is how one plugin must be treated. The zero value suits a plugin that
// keeps to the ABI.
type remedies struct {
	unused   []C.int // slots that count as empty
	required []C.int // optional slots that a remedy depends on

	// The slots that take turns; turns.go has the rules.
	onePerCard, tableWriters, tableReaders []C.int

	setBeforeGet   bool // get_device is only for threads that sluice has set a device on
	oneCard        bool // only one card is ever initialised
	hostCapacity   bool // a card's capacity is the host's memory
	ignoreFree     bool // the free figure of device_memory_stats is wrong
	eventsByStream bool // streamEvents stands in for the event slots
	spareStream    bool // each open device keeps a stream that nothing uses
}

var oneUploadAtATime = habit{
	Habit: Habit{
		Problem: "two queued uploads at once on a card can spin for ever",
		Remedy:  "calls that queue an upload take turns on each card",
	},
	apply: func(r *remedies) { r.onePerCard = append(r.onePerCard, C.SL_async_memory_copy_h2d) },
}

func setBeforeGet(problem string) habit {
	return habit{
		Habit: Habit{Problem: problem, Remedy: "get_device is called only on threads where sluice has set a device"},
		apply: func(r *remedies) { r.setBeforeGet = true },
	}
}

// habitsByType has the habits that vendors' sources show, by device type. What
// is safe for every plugin, such as a retry after any failed allocation or a
// copy through the host after a failed peer copy, needs no entry.
var habitsByType = map[string][]habit{
	"npu": {
		setBeforeGet("get_device ends the process on a thread that has no device"),
		oneUploadAtATime,
		{
			Habit: Habit{
				Problem: "its tables of streams and events have no lock",
				Remedy:  "calls that change them take turns with calls that read them; waits take no turn",
			},
			apply: func(r *remedies) {
				r.tableWriters = []C.int{C.SL_create_stream, C.SL_destroy_stream, C.SL_create_event, C.SL_destroy_event, C.SL_stream_wait_event}
				r.tableReaders = []C.int{
					C.SL_record_event, C.SL_query_event,
					C.SL_async_memory_copy_h2d, C.SL_async_memory_copy_d2h, C.SL_async_memory_copy_d2d,
				}
			},
		},
	},
	"mlu": {
		{
			Habit: Habit{
				Problem: "an event that it reuses reads as done for ever",
				Remedy:  "FLAGS_mlu_reuse_event is set to 0 before the library loads",
			},
			flag: &flag{name: "FLAGS_mlu_reuse_event", value: "0"},
		},
		oneUploadAtATime,
	},
	"sdaa": {setBeforeGet("get_device selects card 0 on a thread that has no device")},
	"custom_cpu": {{
		Habit: Habit{
			Problem: "device_memory_stats overruns a buffer, which crashes an optimised build",
			Remedy:  "that slot is never called, and the capacity is the host's memory",
		},
		apply: func(r *remedies) {
			r.unused = append(r.unused, C.SL_device_memory_stats)
			r.hostCapacity = true
		},
	}},
	"intel_gpu": {
		{
			Habit: Habit{Problem: "host_memory_allocate returns device memory", Remedy: "pinned memory is off"},
			apply: func(r *remedies) { r.unused = append(r.unused, C.SL_host_memory_allocate) },
		},
		{
			Habit: Habit{Problem: "its peer copies treat device addresses as the host's", Remedy: "copies between cards pass through the host"},
			apply: func(r *remedies) { r.unused = append(r.unused, C.SL_memory_copy_p2p, C.SL_async_memory_copy_p2p) },
		},
		{
			Habit: Habit{Problem: "its events do nothing", Remedy: "they are never used; the host waits for the stream instead"},
			apply: func(r *remedies) {
				r.unused = append(r.unused, C.SL_query_event, C.SL_stream_wait_event)
				r.required = append(r.required, C.SL_synchronize_stream)
				r.eventsByStream = true
			},
		},
		{
			Habit: Habit{
				Problem: "its list of streams and its count of memory have no lock",
				Remedy:  "making or destroying a stream waits for the calls that use the list, and allocations take turns",
			},
			apply: func(r *remedies) {
				r.onePerCard = []C.int{C.SL_device_memory_allocate, C.SL_device_memory_deallocate}
				r.tableWriters = []C.int{C.SL_create_stream, C.SL_destroy_stream}
				// Allocations and blocking copies use the first stream of the list.
				r.tableReaders = []C.int{
					C.SL_synchronize_device, C.SL_synchronize_stream, C.SL_query_stream,
					C.SL_device_memory_allocate, C.SL_device_memory_deallocate,
					C.SL_memory_copy_h2d, C.SL_memory_copy_d2h, C.SL_memory_copy_d2d,
					C.SL_async_memory_copy_h2d, C.SL_async_memory_copy_d2h, C.SL_async_memory_copy_d2d,
				}
				// They would add one to an empty list, and so be writers.
				r.spareStream = true
			},
		},
		{
			Habit: Habit{Problem: "it reports an eighth of its free memory", Remedy: "the free figure is ignored"},
			apply: func(r *remedies) { r.ignoreFree = true },
		},
	},
	"intel_hpu": {
		{
			Habit: Habit{
				Problem: "selecting a card releases the one that the process holds",
				Remedy:  "one card is offered: the first that is opened, or else the first of its list",
			},
			apply: func(r *remedies) { r.oneCard = true },
		},
		{
			Habit: Habit{
				Problem: "all copies to and from the host share one staging buffer",
				Remedy:  "copies are never queued, and take turns",
			},
			apply: func(r *remedies) {
				r.unused = append(r.unused, C.SL_async_memory_copy_h2d, C.SL_async_memory_copy_d2h)
				r.onePerCard = []C.int{C.SL_memory_copy_h2d, C.SL_memory_copy_d2h, C.SL_memory_copy_d2d}
			},
		},
		{
			Habit: Habit{Problem: "its tables of streams and events have no lock", Remedy: "calls that make or destroy them take turns"},
			apply: func(r *remedies) {
				r.tableWriters = []C.int{C.SL_create_stream, C.SL_destroy_stream, C.SL_create_event, C.SL_destroy_event}
			},
		},
	},
}

func habitsOf(deviceType string) (all []Habit) {
	for _, h := range habitsByType[deviceType] {
		all = append(all, h.Habit)
	}
	return all
}

func remediesFor(deviceType string) (r remedies) {
	for _, h := range habitsByType[deviceType] {
		if h.apply != nil {
			h.apply(&r)
		}
	}
	return r
}
