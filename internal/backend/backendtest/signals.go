package backendtest

import (
	"errors"
	"runtime"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/sluice/sluice/device"
)

// Use is what the calls of [AssertFirstUsesRepair] work on.
type Use struct {
	Addr   device.Addr // of two bytes
	Peer   device.PeerAddr
	Stream device.Stream
	Event  device.Event
}

// AssertFirstUsesRepair checks that signal handlers are repaired after whichever
// copy, fill, wait or Unbind a device makes first, and not after the second. Open
// gives a new Device whose every driver call installs a handler for Signal.
func AssertFirstUsesRepair(t *testing.T, open func() device.Device, u Use) {
	t.Helper()
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	for name := range firstUses(open(), u) {
		use := firstUses(open(), u)[name]
		assert.True(t, Repaired(t, use()), "the first %s", name)
		assert.False(t, Repaired(t, use()), "the second %s", name)
	}
}

// staging outlives the copies that are queued from and to it.
var staging [1]byte

func firstUses(dev device.Device, u Use) map[string]func() error {
	c, b := dev.Capabilities(), staging[:]
	here := device.PeerAddr{Index: dev.Info().Index, Addr: u.Addr}
	uses := map[string]func() error{
		"Upload":     func() error { return dev.Upload(u.Addr, b) },
		"Download":   func() error { return dev.Download(b, u.Addr) },
		"Copy":       func() error { return dev.Copy(u.Addr, u.Addr+1, 1) },
		"WaitStream": func() error { return dev.WaitStream(u.Stream) },
		"WaitEvent":  func() error { return dev.WaitEvent(u.Event) },
		"Unbind": func() error {
			binding, err := dev.Bind()
			return errors.Join(err, dev.Unbind(binding))
		},
	}
	if c.Async != nil {
		uses["Async.Upload"] = func() error { return c.Async.Upload(u.Stream, u.Addr, b) }
		uses["Async.Download"] = func() error { return c.Async.Download(u.Stream, b, u.Addr) }
		uses["Async.Copy"] = func() error { return c.Async.Copy(u.Stream, u.Addr, u.Addr+1, 1) }
	}
	if c.Fill != nil {
		uses["Fill"] = func() error { return c.Fill(u.Stream, u.Addr, 0, 1) }
	}
	if c.SyncFill != nil {
		uses["SyncFill"] = func() error { return c.SyncFill(u.Addr, 0, 1) }
	}
	if c.Peer != nil {
		uses["Peer.Copy"] = func() error { return c.Peer.Copy(u.Stream, u.Peer, here, 1) }
	}
	if c.SyncPeerCopy != nil {
		uses["SyncPeerCopy"] = func() error { return c.SyncPeerCopy(u.Peer, here, 1) }
	}
	return uses
}
