package memory_test

import (
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/memory"
)

func TestChargesCoverGroupsThatAreFreedInAnyOrder(t *testing.T) {
	onEachMix(t, memory.Config{}, func(t *testing.T, r *rig) {
		s, random := r.stream(), rand.New(rand.NewPCG(3, 4))
		for range 8 {
			maximum, kept := 1+random.Int64N(6*mib), 1+random.Int64N(mib)
			sizes := make([]int64, 6)
			bytes := r.ChargeGrowable(maximum) + r.Charge(kept)
			for i := range sizes {
				sizes[i] = 1 + random.Int64N(1<<(4+random.IntN(18)))
				bytes += r.Charge(sizes[i])
			}
			request := r.admit(r, bytes)
			kv, err := request.AllocGrowable(s, 1, maximum)
			require.NoError(t, err)
			r.allocIn(request, s, kept)
			for round := int64(1); round <= 4; round++ {
				kv, err = kv.Grow(max(1, maximum*round/4))
				require.NoError(t, err)
				var live []memory.Buffer
				for _, i := range random.Perm(len(sizes)) {
					if live = append(live, r.allocIn(request, s, sizes[i])); random.IntN(2) == 0 {
						k := random.IntN(len(live))
						r.free(live[k])
						live[k] = memory.Buffer{}
					}
				}
				r.free(live...)
			}
			require.Zero(t, request.Stats().Overdraft)
			r.closeScopes(request)
		}
		require.Zero(t, r.Charge(-1))
	})
}
