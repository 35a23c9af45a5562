package timeline_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/internal/timeline"
)

func TestFollowWaitsOnTheDeviceOnce(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		leader, follower := r.line(), r.line()
		w := leader.work()
		assert.False(t, follower.Follows(w.Stamp))
		for range 3 {
			require.NoError(t, follower.Follow(r.ctx, w.Stamp))
		}
		assert.True(t, follower.runsAfter(w))
		assert.True(t, follower.Follows(w.Stamp))
		assert.Equal(t, 1, r.count(streamWaitEvent))
		assert.False(t, w.Passed())
		assert.True(t, leader.Shared())
		assert.False(t, follower.Shared())

		assert.False(t, follower.Follows(leader.work().Stamp), "later work is not covered")
		assert.False(t, leader.Follows(follower.work().Stamp), "nor is the other direction")
		assert.False(t, r.line().Follows(w.Stamp), "nor is another stream")
	})
}

func TestOwnAndPassedWorkIsFollowedAlready(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		l, other := r.line(), r.line()
		passed := other.work()
		passed.finish()
		require.True(t, passed.polled())
		before := r.allCalls()
		for _, w := range []work{l.work(), passed} {
			assert.True(t, l.Follows(w.Stamp))
			require.NoError(t, l.Follow(r.ctx, w.Stamp))
		}
		assert.Equal(t, before, r.allCalls())
		assert.False(t, l.Shared() || other.Shared())
	})
}

func TestFollowUsesTheEarliestMarkThatAnswers(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		leader, follower := r.line(), r.line()
		earlier, wanted, later := leader.marked(), leader.marked(), leader.marked()
		require.NoError(t, follower.Follow(r.ctx, wanted.Stamp))
		assert.True(t, follower.runsAfter(wanted))
		assert.True(t, follower.Follows(earlier.Stamp))
		assert.False(t, follower.runsAfter(later))
		assert.False(t, follower.Follows(later.Stamp))
		assert.Equal(t, 3, r.count(recordEvent))
	})
}

func TestFollowingANewStreamKeepsThePendingOnes(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		follower, first, second := r.line(), r.line().work(), r.line().work()
		require.NoError(t, follower.Follow(r.ctx, first.Stamp))
		require.NoError(t, follower.Follow(r.ctx, second.Stamp))
		assert.True(t, follower.Follows(first.Stamp))
	})
}

func TestFollowWaitsOnTheHostIfTheDeviceCannot(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		follower, w := r.line(), r.line().work()
		result := begin(func() error { return follower.Follow(r.ctx, w.Stamp) })
		assert.False(t, returned(result))
		w.finish()
		require.NoError(t, <-result)
		assert.True(t, follower.Follows(w.Stamp))
	}, noStreamWait)
}

func TestCanFollowAnotherCardOnlyThroughSharedEvents(t *testing.T) {
	shared := &device.PeerCopy{SharedEvents: true}
	for name, c := range map[string]struct {
		card device.Info
		peer *device.PeerCopy
		can  bool
	}{
		"same card":        {device.Info{Backend: "test"}, nil, true},
		"no peer copy":     {device.Info{Backend: "test", Index: 1}, nil, false},
		"no shared events": {device.Info{Backend: "test", Index: 1}, &device.PeerCopy{}, false},
		"shared events":    {device.Info{Backend: "test", Index: 1}, shared, true},
		"another backend":  {device.Info{Backend: "other"}, shared, false},
	} {
		run(t, func(t *testing.T, r *rig) {
			leader := r.line()
			r.info, r.caps.Peer = c.card, c.peer
			follower := r.line()
			require.Equal(t, c.card, follower.Card())
			assert.Equal(t, c.can, follower.CanFollow(leader.Timeline), name)
		})
	}
}

func TestStampsKeepTheLatestOfEachTimeline(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		l := r.line()
		early, late, other, passed := l.marked().Stamp, l.work().Stamp, r.line().work().Stamp, r.line().work()
		passed.finish()
		require.True(t, passed.polled())

		var none timeline.Stamps
		assert.Equal(t, timeline.Stamps{late}, none.With(early).With(late))
		assert.Equal(t, timeline.Stamps{late}, none.With(late).With(early))
		assert.Empty(t, none.With(passed.Stamp))
		assert.Equal(t, timeline.Stamps{late, other}, timeline.Stamps{early}.Union(timeline.Stamps{other, passed.Stamp, late}))
		assert.True(t, none.Passed())
		assert.True(t, timeline.Stamps{passed.Stamp}.Passed())
		assert.False(t, timeline.Stamps{passed.Stamp, other}.Passed())
	})
}

func TestStampsWaitForNoWorkThatIsQueuedMeanwhile(t *testing.T) {
	runOnEachCard(t, func(t *testing.T, r *rig) {
		first, second := r.line().work(), r.line().work()
		set := timeline.Stamps{first.Stamp, second.Stamp}
		result := begin(func() error { return set.Wait(r.ctx) })
		second.line.work()
		first.finish()
		assert.False(t, returned(result))
		second.finish()
		require.NoError(t, <-result)
		assert.True(t, set.Passed())
	})
}

func TestStampsWaitForTheRestAfterAFailure(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		w := r.line().work()
		result := begin(func() error { return timeline.Stamps{timeline.Never(r.info, errDriver), w.Stamp}.Wait(r.ctx) })
		assert.False(t, returned(result))
		w.finish()
		require.ErrorIs(t, <-result, errDriver)
		assert.True(t, w.Passed())
	})
}
