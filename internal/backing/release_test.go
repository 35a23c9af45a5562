package backing_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/internal/backing"
	"github.com/sluice/sluice/internal/backing/cardtest"
	"github.com/sluice/sluice/internal/notify"
)

func (r *rig) frees(n int) (jobs []backing.Job) {
	for range n {
		jobs = append(jobs, r.Free(r.take(mib)))
	}
	return jobs
}

func TestRefusedJobGoesOnFromWhereItStopped(t *testing.T) {
	runOnPlainCard(t, func(t *testing.T, r *rig) {
		var ran []int
		step := func(i int) func() error {
			return func() error {
				ran = append(ran, i)
				if len(ran) == 2 {
					return errRefused
				}
				return nil
			}
		}
		require.ErrorIs(t, r.Releases.Try(backing.NewJob(7, step(0), step(1), step(2))), errRefused)
		outcome, err := r.Releases.BeginWithRetries(nil).Run()
		require.NoError(t, err)
		assert.Equal(t, backing.Outcome{Released: 7}, outcome)
		assert.Equal(t, []int{0, 1, 1, 2}, ran)
		assert.Nil(t, r.Releases.BeginWithRetries(nil))
	})
}

func TestRefusedMemoryStaysCountedAndHoldsUpNoOther(t *testing.T) {
	runOnPlainCard(t, func(t *testing.T, r *rig) {
		jobs := r.frees(3)
		r.card.Intercept(func(cardtest.Call) error { r.card.Intercept(nil); return errRefused })
		assert.Equal(t, backing.Outcome{}, <-r.Releases.BeginWithRetries(jobs).Go())
		assert.Equal(t, []error{errRefused}, r.card.Reports())
		assert.Equal(t, backing.State{Refused: 1, RefusedBytes: mib}, r.Releases.State())
		r.assertReserved(mib)

		assert.Nil(t, r.Releases.Begin(nil), "only a batch that frees memory tries again")
		assert.Equal(t, backing.Outcome{Released: mib}, <-r.Releases.BeginWithRetries(nil).Go())
		r.assertReserved(0)
	})
}

func TestFreeOnALostDeviceIsNeverRepeated(t *testing.T) {
	runOnPlainCard(t, func(t *testing.T, r *rig) {
		jobs := r.frees(1)
		r.card.Refuse(device.ErrDeviceLost, cardtest.Free)
		require.ErrorIs(t, r.Releases.Try(jobs...), device.ErrDeviceLost)
		assert.Equal(t, backing.State{}, r.Releases.State())
		assert.Error(t, r.Card.Health.Err())
	})
}

func TestNoFreeBeginsAfterACaptureHasAndAllResumeWhenItEnds(t *testing.T) {
	runOnPlainCard(t, func(t *testing.T, r *rig) {
		jobs := r.frees(3)
		r.card.Intercept(func(cardtest.Call) error { r.card.Capturing.Store(true); return nil })
		outcome, err := r.Releases.BeginWithRetries(jobs).Run()
		require.NoError(t, err)
		assert.Equal(t, backing.Outcome{Released: mib, PutOff: true}, outcome)
		time.Sleep(time.Second)
		assert.Equal(t, 1, r.card.Count(cardtest.Free))

		r.card.Intercept(nil)
		r.card.Capturing.Store(false)
		time.Sleep(time.Second)
		r.assertReserved(0)
		assert.Equal(t, backing.State{}, r.Releases.State())
	})
}

func TestEveryCallThatGivesBackAsksAboutCaptures(t *testing.T) {
	runOnPlainCard(t, func(t *testing.T, r *rig) {
		vm, handles, addresses := r.Virtual, r.create(1), r.reserve(granule)
		unmap, err := vm.Map(addresses.Addr, handles, false)
		require.NoError(t, err)
		jobs := append(r.frees(1), backing.NewJob(0, unmap), backing.NewJob(0, vm.Release(handles[0])), backing.NewJob(0, vm.Unreserve(addresses)))
		r.card.Capturing.Store(true)
		require.NoError(t, r.Releases.Try(jobs...))
		assert.Equal(t, 4, r.Releases.State().Refused)
		assert.True(t, r.Meets(addresses), "the addresses are still the supply's")
		// The bubble ends only if closing the card ends the wait for the capture.
	})
}

func TestBatchCountsFromItsBeginningToItsEnd(t *testing.T) {
	runOnPlainCard(t, func(t *testing.T, r *rig) {
		ended := 0
		r.Releases.OnBatchEnd = func() { ended++ }
		unmaps := r.Releases.Begin([]backing.Job{backing.NewJob(0)})
		assert.Equal(t, backing.State{Busy: true}, r.Releases.State())
		frees := r.Releases.BeginWithRetries(r.frees(1))
		assert.Equal(t, backing.State{Busy: true, Freeing: true}, r.Releases.State())

		ctx, cancel := context.WithTimeout(context.Background(), time.Second)
		defer cancel()
		r.Releases.Await(ctx)
		require.Error(t, ctx.Err())

		idle := make(chan struct{})
		go func() { r.Releases.Await(context.Background()); close(idle) }()
		<-frees.Go()
		synctest.Wait()
		assert.False(t, notify.Closed(idle))
		<-unmaps.Go()
		<-idle
		assert.Equal(t, 2, ended)
	})
}

func TestStalledFreesHoldFewThreadsAndDelayNoUnmap(t *testing.T) {
	runOnPlainCard(t, func(t *testing.T, r *rig) {
		jobs, inDriver, resume := r.frees(16), make(chan struct{}, 16), make(chan struct{})
		r.card.Intercept(func(cardtest.Call) error {
			inDriver <- struct{}{}
			<-resume
			return nil
		})
		for _, job := range jobs {
			r.Releases.BeginWithRetries([]backing.Job{job}).Go()
		}
		synctest.Wait()
		assert.Len(t, inDriver, 4)
		<-r.Releases.Begin([]backing.Job{backing.NewJob(0)}).Go()
		close(resume)
		r.Releases.Await(context.Background())
		r.assertReserved(0)
	})
}
