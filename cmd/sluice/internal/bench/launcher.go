package bench

import (
	"errors"
	"sync/atomic"
	"time"
)

// launch is one brief piece of work that a thread queued and waited for.
type launch struct{ start, queued, done time.Time }

// launchBeside calls during while another thread makes one launch after
// another, and returns those launches. They number at least least, and they
// cover all of during without a gap. during is called even if a launch fails.
func launchBeside(queue, wait func() error, least int, during func()) (launches []launch, err error) {
	var over atomic.Bool
	warm, ended := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(ended)
		// The first launch pays for waking the thread, so it is left out.
		err = errors.Join(queue(), wait())
		start := time.Now()
		close(warm)
		for last := false; err == nil && !last; {
			last = over.Load() && len(launches)+1 >= least
			err = queue()
			queued := time.Now()
			err = errors.Join(err, wait())
			done := time.Now()
			launches = append(launches, launch{start, queued, done})
			start = done
		}
	}()
	<-warm
	during()
	over.Store(true)
	<-ended
	return launches, err
}

// slowest returns the longest time to queue, and to finish, among the launches
// that were under way at some moment from start to end.
func slowest(launches []launch, start, end time.Time) (queue, finish time.Duration) {
	for _, l := range launches {
		if !l.done.Before(start) && !l.start.After(end) {
			queue = max(queue, l.queued.Sub(l.start))
			finish = max(finish, l.done.Sub(l.start))
		}
	}
	return queue, finish
}
