package memory

import (
	"errors"
	"sync"

	"github.com/sluice/sluice/device"
)

// peerRetryAfter is how many copies avoid a route that has failed. Some plugins
// fail every peer copy, but another driver's failure may be a passing one.
const peerRetryAfter = 1000

// peerRoute is one of the driver's ways to copy from one card to another.
type peerRoute struct {
	to, from int // the cards' indexes
	queued   bool
}

// failedRoutes remembers the routes to avoid. Its zero value has none.
type failedRoutes struct {
	mu    sync.Mutex
	skips map[peerRoute]int // how many more copies go another way
}

// skip reports whether this copy should go another way, and counts it if so.
func (f *failedRoutes) skip(route peerRoute) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.skips[route] == 0 {
		return false
	}
	f.skips[route]--
	return true
}

func (f *failedRoutes) add(route peerRoute) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.skips == nil {
		f.skips = make(map[peerRoute]int)
	}
	f.skips[route] = peerRetryAfter
}

// peerCopyRefused reports whether err, the result of a copy by route, is a
// failure that another route can get around. It remembers the route if so.
func (p *Pool) peerCopyRefused(route peerRoute, err error) bool {
	if err == nil || errors.Is(err, device.ErrDeviceLost) {
		return false
	}
	p.failedRoutes.add(route)
	p.log.peerCopyFailed(err)
	return true
}
