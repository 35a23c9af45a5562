package devicetest_test

import (
	"bytes"
	"errors"
	"sync"

	"github.com/sluice/sluice/device"
)

// lazy gives the host real queues, whose work runs only when someone waits for
// it or asks about it. Any wait that is missing therefore shows every time.
type lazy struct {
	device.Device
	info device.Info
	caps device.Capabilities

	mu     sync.Mutex
	queues map[device.Stream]*queue
	events map[device.Event]func() error // each runs the work that it stands for
}

type queue struct {
	work []func() error
	done int
}

// runner returns a function that runs the work queued so far.
func (q *queue) runner() func() error {
	end := len(q.work)
	return func() error {
		for ; q.done < end; q.done++ {
			if err := q.work[q.done](); err != nil {
				return err
			}
		}
		return nil
	}
}

func newLazy(host device.Device) *lazy {
	l := &lazy{Device: host, info: host.Info(), caps: host.Capabilities(), queues: map[device.Stream]*queue{}, events: map[device.Event]func() error{}}
	l.caps.QueryStream = func(s device.Stream) (bool, error) { return true, l.WaitStream(s) }
	l.caps.QueryEvent = func(e device.Event) (bool, error) { return true, l.WaitEvent(e) }
	l.caps.StreamWaitEvent = func(s device.Stream, e device.Event) error { return l.push(s, 0, l.event(e)) }
	l.caps.WaitDevice = l.waitDevice
	l.caps.Fill = nil // so that the suite must queue its work as copies
	l.caps.Async = &device.AsyncCopy{
		Upload: func(s device.Stream, dst device.Addr, src []byte) error {
			return l.push(s, 0, func() error { return host.Upload(dst, src) })
		},
		Download: func(s device.Stream, dst []byte, src device.Addr) error {
			return l.push(s, 0, func() error { return host.Download(dst, src) })
		},
		Copy: func(s device.Stream, dst, src device.Addr, size int64) error {
			return l.push(s, size, func() error { return host.Copy(dst, src, size) })
		},
	}
	l.caps.Peer = &device.PeerCopy{Copy: func(s device.Stream, dst, src device.PeerAddr, size int64) error {
		return l.caps.Async.Copy(s, dst.Addr, src.Addr, size)
	}}
	l.caps.SyncPeerCopy = func(dst, src device.PeerAddr, size int64) error { return host.Copy(dst.Addr, src.Addr, size) }
	l.caps.SyncFill = func(dst device.Addr, value byte, size int64) error {
		if size < 0 {
			return device.ErrInvalid
		}
		return host.Upload(dst, bytes.Repeat([]byte{value}, int(size)))
	}
	l.caps.L3 = newL3(host)
	return l
}

// newL3 sets a small budget on the host's memory.
func newL3(host device.Device) *device.L3Memory {
	const capacity = 1 << 20
	var used int64
	return &device.L3Memory{
		Size: capacity,
		Alloc: func(size int64) (device.Addr, error) {
			if size > capacity-used {
				return 0, device.ErrOutOfMemory
			}
			addr, err := host.Alloc(size)
			if err == nil {
				used += size
			}
			return addr, err
		},
		Free: func(addr device.Addr, size int64) error {
			err := host.Free(addr, size)
			if err == nil {
				used -= size
			}
			return err
		},
	}
}

func (l *lazy) Info() device.Info { return l.info }

func (l *lazy) Capabilities() device.Capabilities { return l.caps }

func (l *lazy) queue(s device.Stream) *queue {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.queues[s] == nil {
		l.queues[s] = new(queue)
	}
	return l.queues[s]
}

func (l *lazy) event(e device.Event) func() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if run := l.events[e]; run != nil {
		return run
	}
	return func() error { return nil }
}

func (l *lazy) push(s device.Stream, size int64, work func() error) error {
	if size < 0 {
		return device.ErrInvalid
	}
	q := l.queue(s)
	q.work = append(q.work, work)
	return l.Device.WaitStream(s)
}

func (l *lazy) WaitStream(s device.Stream) error {
	if err := l.Device.WaitStream(s); err != nil {
		return err
	}
	return l.queue(s).runner()()
}

func (l *lazy) waitDevice() error {
	err := l.Device.Capabilities().WaitDevice()
	for _, q := range l.queues {
		err = errors.Join(err, q.runner()())
	}
	return err
}

func (l *lazy) RecordEvent(e device.Event, s device.Stream) error {
	run := l.queue(s).runner()
	l.mu.Lock()
	defer l.mu.Unlock()
	l.events[e] = run
	return l.Device.RecordEvent(e, s)
}

func (l *lazy) WaitEvent(e device.Event) error {
	if err := l.Device.WaitEvent(e); err != nil {
		return err
	}
	return l.event(e)()
}
