package cuda

// #include "calls.h"
import "C"

import (
	"cmp"

	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/internal/backend"
)

// opened finds another card's context, and keeps it alive during a copy.
var opened backend.Registry[*gpu]

// queuePeerCopy works between any two cards. Where they cannot reach each
// other, the driver stages the copy through the host.
func (g *gpu) queuePeerCopy(s device.Stream, dst, src device.PeerAddr, size int64) error {
	const op = "Peer.Copy"
	refused := g.checkStream(op, s)
	if dst.Index == src.Index {
		refused = cmp.Or(refused, g.CheckApart(op, dst.Addr, src.Addr, size))
	}
	if ok, err := g.EnterCopy(op, size, refused); !ok {
		return err
	}
	return g.ExitCopy(opened.Between(op, backendName, dst.Index, src.Index, func(to, from *gpu) error {
		return g.failure(C.sl_cuda_queue_peer_copy(&g.card, C.uintptr_t(s),
			C.CUdeviceptr(dst.Addr), &to.card, C.CUdeviceptr(src.Addr), &from.card, C.size_t(size)))
	}))
}
