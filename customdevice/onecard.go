//go:build cgo

package customdevice

import (
	"fmt"
	"sync"

	"github.com/sluice/sluice/device"
)

// oneCard holds a plugin to the first card that it initialises, for plugins that
// release that card when another is selected.
type oneCard struct {
	mu   sync.Mutex // held while a card is initialised
	held *card
}

// take initialises a card, unless another one is held.
func (o *oneCard) take(l *library, index int) (*card, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.held != nil && o.held.index != index {
		return nil, fmt.Errorf("%[1]s:%[2]d: %[3]w: the plugin serves one card in a process, and this one holds %[1]s:%[4]d",
			l.deviceType, index, device.ErrUnavailable, o.held.index)
	}
	c, err := l.initCard(index)
	if err == nil {
		o.held = c
	}
	return c, err
}

// offered picks the card to list, out of the plugin's.
func (o *oneCard) offered(ids []int) []int {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.held != nil {
		return []int{o.held.index}
	}
	return ids[:1]
}
