package cuda

// #include "calls.h"
import "C"

import (
	"cmp"
	"fmt"
	"slices"
	"sync"

	"github.com/sluice/sluice/device"
)

// registry lets a peer copy find another card's context by its ordinal.
type registry struct {
	mu   sync.RWMutex
	gpus map[int][]*gpu
}

var opened = registry{gpus: map[int][]*gpu{}}

func (r *registry) add(g *gpu) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.gpus[g.info.Index] = append(r.gpus[g.info.Index], g)
}

func (r *registry) remove(g *gpu) {
	r.mu.Lock()
	defer r.mu.Unlock()
	index := g.info.Index
	r.gpus[index] = slices.DeleteFunc(r.gpus[index], func(other *gpu) bool { return other == g })
	if len(r.gpus[index]) == 0 {
		delete(r.gpus, index)
	}
}

// enter starts a call on any open Device of a card, which keeps its context alive.
func (r *registry) enter(index int) (*gpu, error) {
	r.mu.RLock()
	defer r.mu.RUnlock()
	for _, g := range r.gpus[index] {
		if g.gate.enter() {
			return g, nil
		}
	}
	return nil, fmt.Errorf("cuda:%d: Peer.Copy: %w: the card is not open", index, device.ErrUnavailable)
}

// queuePeerCopy leaves peer access as it finds it, since enabling it would
// affect all of the process's memory. Without it the driver stages the copy.
func (g *gpu) queuePeerCopy(s device.Stream, dst, src device.PeerAddr, size int64) error {
	const op = "Peer.Copy"
	refused := g.checkStream(op, s)
	if dst.Index == src.Index {
		refused = cmp.Or(refused, g.checkApart(op, dst.Addr, src.Addr, size))
	}
	if ok, err := g.enterCopy(op, size, refused); !ok {
		return err
	}
	to, err := opened.enter(dst.Index)
	if err != nil {
		return g.exit(err)
	}
	from, err := opened.enter(src.Index)
	if err != nil {
		return g.exit(to.exit(err))
	}
	err = g.leave(C.sl_cuda_queue_peer_copy(&g.card, C.uintptr_t(s),
		C.CUdeviceptr(dst.Addr), &to.card, C.CUdeviceptr(src.Addr), &from.card, C.size_t(size)))
	return to.exit(from.exit(err))
}
