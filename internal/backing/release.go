package backing

import (
	"cmp"
	"context"
	"errors"
	"sync"

	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/internal/notify"
	"github.com/sluice/sluice/internal/timeline"
)

// Job gives something back to the driver. One that fails can be run again, and goes on
// from where it stopped.
type Job struct {
	size int64 // the memory that it frees
	run  func() error
}

// NewJob joins steps into a job that frees size bytes.
func NewJob(size int64, steps ...func() error) Job {
	return Job{size, func() error {
		for ; len(steps) > 0; steps = steps[1:] {
			if err := steps[0](); err != nil {
				return err
			}
		}
		return nil
	}}
}

// ReleaseQueue is the only way back to the driver. It keeps the jobs that the driver
// refuses for another try, and runs those that met a capture when that has ended.
type ReleaseQueue struct {
	// OnBatchEnd, if set before the first batch, is called after each.
	OnBatchEnd func()

	card  *Card
	ended notify.Signal

	mu            sync.Mutex
	batches       int // begun and not ended
	freeing       int // those of them that free memory
	refused       []Job
	awaitsCapture bool
}

// Batch is jobs that run one after another.
type Batch struct {
	queue *ReleaseQueue
	jobs  []Job
	frees bool
}

// Outcome is what came of a batch.
type Outcome struct {
	Released int64 // the memory that it freed; zero if any job failed
	PutOff   bool  // some job met a capture
}

// Begin counts jobs as in progress. It may be called under any lock, so that nobody
// finds memory gone from its heap and not yet on its way. The caller then calls Run or
// Go. With no jobs the batch is nil, which does nothing.
func (q *ReleaseQueue) Begin(jobs []Job) *Batch {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.beginLocked(jobs, false)
}

// BeginWithRetries is Begin for jobs that free memory, after those that were refused before.
func (q *ReleaseQueue) BeginWithRetries(jobs []Job) *Batch {
	q.mu.Lock()
	defer q.mu.Unlock()
	jobs = append(q.refused, jobs...)
	q.refused = nil
	return q.beginLocked(jobs, true)
}

func (q *ReleaseQueue) beginLocked(jobs []Job, frees bool) *Batch {
	if len(jobs) == 0 {
		return nil
	}
	q.batches++
	if frees {
		q.freeing++
	}
	return &Batch{q, jobs, frees}
}

// Run returns the first failure. To be put off for a capture is none.
func (b *Batch) Run() (Outcome, error) {
	if b == nil {
		return Outcome{}, nil
	}
	defer b.end()
	return b.run()
}

// Go runs the batch in the background, since a driver's free may wait for the whole
// device. Failures are reported to the card's owner.
func (b *Batch) Go() <-chan Outcome {
	if b == nil {
		return nil
	}
	result := make(chan Outcome, 1)
	go func() {
		outcome, err := b.run()
		b.queue.card.Report(err)
		b.end()
		result <- outcome
	}()
	return result
}

func (b *Batch) run() (Outcome, error) {
	threads := b.queue.card.unmaps
	if b.frees {
		threads = b.queue.card.frees
	}
	threads.Enter()
	defer threads.Leave()
	return b.queue.run(b.jobs)
}

func (b *Batch) end() {
	q := b.queue
	q.mu.Lock()
	q.batches--
	if b.frees {
		q.freeing--
	}
	q.mu.Unlock()
	if q.OnBatchEnd != nil {
		q.OnBatchEnd()
	}
	q.ended.Raise()
}

// Try runs jobs at once, on the caller's thread. It is for undoing what the caller has just done.
func (q *ReleaseQueue) Try(jobs ...Job) error {
	_, err := q.run(jobs)
	return err
}

func (q *ReleaseQueue) run(jobs []Job) (outcome Outcome, err error) {
	for _, job := range jobs {
		switch failure := q.card.Health.Note(job.run()); {
		case failure == nil:
			outcome.Released += job.size
		case errors.Is(failure, timeline.ErrCapturing):
			outcome.PutOff = true
			q.keep(job)
			q.resumeAfterCapture()
		case errors.Is(failure, device.ErrDeviceLost): // It may have taken effect, so it is not kept.
			err = cmp.Or(err, failure)
		default:
			q.keep(job)
			err = cmp.Or(err, failure)
		}
	}
	if err != nil {
		outcome.Released = 0
	}
	return outcome, err
}

func (q *ReleaseQueue) keep(job Job) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.refused = append(q.refused, job)
}

// resumeAfterCapture leaves the jobs of a closing pool to its teardown.
func (q *ReleaseQueue) resumeAfterCapture() {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.awaitsCapture || notify.Closed(q.card.closing) {
		return
	}
	q.awaitsCapture = true
	go func() {
		ended := OutlastCaptures(q.card.CheckCaptures, q.card.closing)
		q.mu.Lock()
		q.awaitsCapture = false
		var batch *Batch
		if ended && !notify.Closed(q.card.closing) {
			batch = q.beginLocked(q.refused, true)
			q.refused = nil
		}
		q.mu.Unlock()
		batch.Go()
	}()
}

// State is what the queue has in hand.
type State struct {
	Busy         bool // a batch is in progress
	Freeing      bool // one that frees memory is
	Refused      int  // jobs that wait for another try; their memory is never used again
	RefusedBytes int64
}

// State calls no driver.
func (q *ReleaseQueue) State() State {
	q.mu.Lock()
	defer q.mu.Unlock()
	st := State{Busy: q.batches > 0, Freeing: q.freeing > 0, Refused: len(q.refused)}
	for _, job := range q.refused {
		st.RefusedBytes += job.size
	}
	return st
}

// Await returns once no batch is in progress, or ctx ends.
func (q *ReleaseQueue) Await(ctx context.Context) {
	for ended := q.ended.Next(); q.State().Busy && ctx.Err() == nil; ended = q.ended.Next() {
		select {
		case <-ended:
		case <-ctx.Done():
		}
	}
}
