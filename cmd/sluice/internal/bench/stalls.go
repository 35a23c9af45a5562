package bench

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/sluice/sluice/cmd/sluice/internal/testkernel"
	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/internal/pairbench"
	"github.com/sluice/sluice/internal/place"
)

// quietLaunches is the least number of launches in a sample of the baseline.
const quietLaunches = 50

// Stalls says what driver calls do to another thread's launches, and whether
// they wait for work that is running. All through, one stream is kept busy.
type Stalls struct {
	Work  string  `json:"work"` // "kernel" or "fill"
	Quiet Quiet   `json:"quiet"`
	Calls []Stall `json:"calls"`
}

// Quiet is the baseline: launches with no driver call beside them. Queue is the
// time of the launch call, and Finish lasts until the wait for it has returned.
type Quiet struct {
	Queue     float64 `json:"queue_us"`
	Finish    float64 `json:"finish_us"`
	QueueP99  float64 `json:"queue_p99_us"`
	FinishP99 float64 `json:"finish_p99_us"`
}

// Stall describes one driver call. Its times are medians over the samples.
type Stall struct {
	Name         string  `json:"name"`
	Bytes        int64   `json:"bytes"`
	Microseconds float64 `json:"us"` // of the call itself
	// Queue and Finish are as in [Quiet], for the slowest launch beside the call.
	Queue  float64 `json:"queue_us"`
	Finish float64 `json:"finish_us"`
	// Busy counts the samples that began with the long work still running, and
	// Waited those of them that ended with it done.
	Busy   int `json:"busy"`
	Waited int `json:"waited"`
}

// timeStalls returns nil if the device has no work to queue.
func (c *card) timeStalls(ctx context.Context) (result *Stalls, err error) {
	p := &stallProbe{card: c}
	for _, s := range []*device.Stream{&p.busy, &p.launching} {
		if *s, err = c.dev.NewStream(0); err != nil {
			return nil, err
		}
		defer func() { err = errors.Join(err, retryOnce(func() error { return c.dev.DestroyStream(*s) })) }()
	}
	p.work, err = c.newWork(p.busy)
	if errors.Is(err, testkernel.ErrCannotRun) {
		c.note("Stalls were not measured: %v.", err)
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, retryOnce(p.work.close)) }()

	measure := step(p.sample)
	for range c.plan.stallSamples {
		if err := context.Cause(ctx); err != nil {
			return nil, err
		}
		p.quiet = append(p.quiet, p.whileBusy(quietLaunches, func() {})...)
		if handle, ok := c.handleSize(place.Page); ok {
			measure.virtual(c.caps.Virtual, handle)
		}
		measure.malloc(c.dev, min(place.Page, c.largestAlloc()))
		if c.caps.Pinned != nil {
			measure.pinned(c.caps.Pinned, place.Page)
		}
		if p.err != nil {
			return nil, fmt.Errorf("measuring stalls: %w", p.err)
		}
	}
	return p.result(), nil
}

// stallProbe makes driver calls while one stream is busy with long work, and
// another thread launches brief work on a second.
type stallProbe struct {
	*card
	work            work
	busy, launching device.Stream

	quiet []launch
	calls []*stallSamples
	err   error // the first failure
}

// stallSamples holds the counts of a Stall, and what its medians are taken from.
type stallSamples struct {
	Stall
	call, queue, finish []float64
}

func (p *stallProbe) keep(err error) {
	if p.err == nil {
		p.err = err
	}
}

// whileBusy calls during, and returns the launches that ran beside it.
func (p *stallProbe) whileBusy(least int, during func()) []launch {
	p.keep(p.work.long(p.busy))
	launches, err := launchBeside(
		func() error { return p.work.brief(p.launching) },
		func() error { return p.wait(p.launching) },
		least, during)
	p.keep(err)
	p.keep(p.wait(p.busy))
	return launches
}

// running reports whether the long work is known to be running still.
func (p *stallProbe) running() bool {
	if p.caps.QueryStream == nil {
		return false
	}
	idle, err := p.caps.QueryStream(p.busy)
	p.keep(err)
	return !idle
}

// sample is a step.
func (p *stallProbe) sample(name string, bytes int64, call func() error) bool {
	i := slices.IndexFunc(p.calls, func(s *stallSamples) bool { return s.Name == name })
	if i < 0 {
		i = len(p.calls)
		p.calls = append(p.calls, &stallSamples{Stall: Stall{Name: name, Bytes: bytes}})
	}
	s := p.calls[i]

	var start, end time.Time
	var err error
	launches := p.whileBusy(1, func() {
		wasRunning := p.running()
		start = time.Now()
		err = call()
		end = time.Now()
		if wasRunning {
			s.Busy++
			if !p.running() {
				s.Waited++
			}
		}
	})
	p.keep(err)
	queue, finish := slowest(launches, start, end)
	s.call = append(s.call, microseconds(end.Sub(start)))
	s.queue = append(s.queue, microseconds(queue))
	s.finish = append(s.finish, microseconds(finish))
	return err == nil
}

func (p *stallProbe) result() *Stalls {
	var queue, finish []float64
	for _, l := range p.quiet {
		queue = append(queue, microseconds(l.queued.Sub(l.start)))
		finish = append(finish, microseconds(l.done.Sub(l.start)))
	}
	r := &Stalls{Work: p.work.name, Quiet: Quiet{pairbench.Median(queue), pairbench.Median(finish), p99(queue), p99(finish)}}
	for _, s := range p.calls {
		s.Microseconds, s.Queue, s.Finish = pairbench.Median(s.call), pairbench.Median(s.queue), pairbench.Median(s.finish)
		r.Calls = append(r.Calls, s.Stall)
	}
	return r
}

func p99(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)*99/100] }
