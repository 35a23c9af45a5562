package soak

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/sluice/sluice/internal/bytesize"
	"github.com/sluice/sluice/internal/meter"
)

// checkReturned comes before the model and the pool are closed, which would
// sweep up what the requests left.
func (s *server) checkReturned(ctx context.Context, below *meter.Device) error {
	if s.Stall > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, s.Stall)
		defer cancel()
	}
	if err := errors.Join(s.pool.Ping(ctx), s.pool.Trim(ctx)); err != nil {
		return fmt.Errorf("giving memory back at the end: %w", err)
	}
	pool, model := s.pool.Stats(), s.model.Stats()
	var left []string
	for _, figure := range []struct {
		name  string
		value int64
	}{
		{"the model's Allocated", model.Allocated}, {"the model's Admitted", model.Admitted},
		{"Allocated", pool.Allocated}, {"Buffers", pool.Buffers}, {"HostAllocated", pool.HostAllocated},
		{"Admitted", pool.Admitted}, {"SetAside", pool.SetAside}, {"Requests", pool.Requests}, {"Waiting", pool.Waiting},
		{"Reserved", pool.Reserved}, {"HostReserved", pool.HostReserved},
		{"the count of bytes below the pool", below.Read().Reserved},
	} {
		if figure.value != 0 {
			left = append(left, fmt.Sprintf("%s is %d", figure.name, figure.value))
		}
	}
	if left != nil {
		return fmt.Errorf("not everything was returned at the end: %s", strings.Join(left, ", "))
	}
	return nil
}

// check judges the figures of a run in which nothing else failed.
func (r Result) check() error {
	switch c := r.Requests; {
	case r.PeakReserved > r.Limit:
		return fmt.Errorf("the pool reserved %d bytes, past its limit of %d", r.PeakReserved, r.Limit)
	case c.Completed+c.CancelledRunning == 0 && !r.Interrupted:
		return fmt.Errorf("no request ran, so nothing was tested: %d were too large for the limit of %s, and %d were cancelled",
			c.TooLarge, bytesize.Format(r.Limit), c.CancelledWaiting)
	}
	return nil
}
