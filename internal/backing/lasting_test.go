package backing_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/internal/backing"
	"github.com/sluice/sluice/internal/backing/cardtest"
)

// opening is one of several ways into a card, each closed on its own.
type opening struct {
	*cardtest.Card
	closed bool
	second *opening
}

func (o *opening) Close() error {
	o.closed = true
	return nil
}

func (o *opening) Free(addr device.Addr, size int64) error {
	if o.closed {
		return device.ErrUnavailable
	}
	return o.Card.Free(addr, size)
}

func (o *opening) Capabilities() device.Capabilities {
	caps := o.Card.Capabilities()
	caps.Retain = func() (device.Device, error) {
		o.second = &opening{Card: o.Card}
		return o.second, nil
	}
	return caps
}

func TestRetainedCardGivesMemoryBackAfterItsDeviceHasClosed(t *testing.T) {
	runOnPlainCard(t, func(t *testing.T, r *rig) {
		first := &opening{Card: r.card}
		card := backing.NewCard(first, backing.Owner{Health: r.Card.Health, CheckCaptures: r.Card.CheckCaptures})
		s := card.Main(0)
		a, err := s.Take(mib)
		require.NoError(t, err)
		require.NoError(t, card.Retain())
		require.NoError(t, first.Close())

		require.NoError(t, s.Releases.Try(s.Free(a)))
		assert.Zero(t, r.card.Held())
		require.NoError(t, card.Close())
		assert.True(t, first.second.closed)
	})
}
