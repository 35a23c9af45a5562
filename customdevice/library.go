package customdevice

// #cgo CFLAGS: -Wall -Wextra -Wno-unused-parameter
// #cgo CXXFLAGS: -std=c++17 -Wall -Wextra -pthread
// #cgo LDFLAGS: -ldl -pthread
// #include <string.h>
// #include "calls.h"
import "C"

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"sync"
	"unsafe"

	"github.com/sluice/sluice/customdevice/internal/tablelock"
	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/internal/backend"
	"github.com/sluice/sluice/internal/signals"
)

// library is a plugin's table, and the cards reached through it.
type library struct {
	c          *C.sl_plugin
	deviceType string
	name       string
	version    string
	simulated  bool
	remedies   remedies

	streamWaitSlot C.int // whose turn a wait for a stream takes

	tables tablelock.Lock // see inTurn
	one    *oneCard       // nil unless the plugin serves only one card

	mu    sync.Mutex // never held while the plugin runs
	cards map[int]*card

	opened backend.Registry[*handle]
}

// newLibrary runs InitPlugin and judges what it filled in.
func newLibrary(entry unsafe.Pointer, simulated bool) (*library, error) {
	r := C.sl_plugin_handshake(entry)
	if e := statusError(r.failed); e != nil {
		return nil, fmt.Errorf("%s: %s", e.Call, e.Text)
	}
	l := &library{c: (*C.sl_plugin)(r.memory), simulated: simulated, cards: map[int]*card{}}
	params := C.sl_plugin_params(l.c)
	if params.device_type == nil {
		return nil, errors.New("InitPlugin set no device type: the plugin gave up, or knows none of the ABI's layouts")
	}
	l.deviceType = shortText(params.device_type)
	if err := checkType(l.deviceType); err != nil {
		return nil, err
	}
	version := fmt.Sprintf("%d.%d.%d", params.major, params.minor, params.patch)
	if slices.Compare([]C.size_t{params.major, params.minor, params.patch}, []C.size_t{0, 1, 1}) < 0 {
		return nil, fmt.Errorf("it reports ABI version %s, and the oldest usable one is 0.1.1", version)
	}
	l.remedies = remediesFor(l.deviceType)
	if absent := l.absent(slices.Concat(requiredSlots, l.remedies.required)...); len(absent) > 0 {
		return nil, fmt.Errorf("it lacks required slots: %s", strings.Join(absent, ", "))
	}
	l.name = strings.TrimSpace(l.deviceType + " " + printable(shortText(params.sub_device_type)))
	l.version = "plugin " + version
	return l, nil
}

// applyRemedies runs before any slot is called.
func (l *library) applyRemedies() {
	for _, slot := range l.remedies.unused {
		C.sl_plugin_clear(l.c, slot)
	}
	if l.remedies.setBeforeGet {
		C.sl_plugin_set_before_get(l.c)
	}
	if l.remedies.oneCard {
		l.one = new(oneCard)
	}
	l.streamWaitSlot = C.SL_synchronize_stream
	if !l.has(C.SL_synchronize_stream) {
		l.streamWaitSlot = C.SL_create_event // the wait makes an event of its own
	}
}

// shortText reads no further than a name can need.
func shortText(text *C.char) string {
	if text == nil {
		return ""
	}
	return C.GoStringN(text, C.int(C.strnlen(text, 128)))
}

func (l *library) initialize() error {
	if e := l.failure(-1, C.sl_plugin_initialize(l.c).failed); e != nil {
		e.Kind = nil // whatever the code, the plugin is just unavailable
		return e
	}
	return nil
}

// ids asks anew which cards there are.
func (l *library) ids() ([]int, error) {
	// The list is not told its array's size, and may have grown since the count.
	const most, slack = 1 << 16, 4096
	r := C.sl_plugin_count(l.c)
	if e := l.failure(-1, r.failed); e != nil {
		return nil, fmt.Errorf("%w: %w", device.ErrUnavailable, e)
	}
	if r.value == 0 || r.value > most {
		return nil, fmt.Errorf("%s: %w: get_device_count reports %d cards", l.deviceType, device.ErrUnavailable, r.value)
	}
	list := slices.Repeat([]C.size_t{math.MaxUint64}, int(r.value)+slack)
	if e := l.failure(-1, C.sl_plugin_list(l.c, &list[0]).failed); e != nil {
		return nil, fmt.Errorf("%w: %w", device.ErrUnavailable, e)
	}
	var ids []int
	for _, id := range list {
		if id <= math.MaxInt32 {
			ids = append(ids, int(id))
		}
	}
	if len(ids) == 0 {
		return nil, fmt.Errorf("%s: %w: get_device_list gives no usable id", l.deviceType, device.ErrUnavailable)
	}
	slices.Sort(ids)
	return slices.Compact(ids), nil
}

func (l *library) list() ([]device.Info, error) {
	defer signals.Protect()()
	ids, err := l.ids()
	if err != nil {
		return nil, err
	}
	if l.one != nil {
		ids = l.one.offered(ids)
	}
	return backend.List(ids, func(id int) (device.Info, error) {
		_, info, err := l.describe(id)
		return info, err
	})
}

func (l *library) open(index int) (device.Device, error) {
	defer signals.Protect()()
	// A plugin need not check an id itself.
	ids, err := l.ids()
	if err != nil {
		return nil, err
	}
	if !slices.Contains(ids, index) {
		cards := make([]device.Info, len(ids))
		for i, id := range ids {
			cards[i] = device.Info{Backend: l.deviceType, Index: id}
		}
		return nil, fmt.Errorf("%s:%d: %w: there is no such card; %s", l.deviceType, index, device.ErrUnavailable, backend.Inventory(cards, nil))
	}
	c, info, err := l.describe(index)
	if err != nil {
		return nil, err
	}
	return newHandle(c, info)
}
