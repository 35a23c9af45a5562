//go:build fake

package memory_test

import (
	"context"
	"errors"
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/fake"
	"github.com/sluice/sluice/memory"
)

// sweep is a backend, with a status of its vendor that is neither fatal nor a lack of memory.
type sweep struct {
	name string
	card fake.Config
	mix  mix
	code int
}

var sweeps = []sweep{
	{"cuda", fake.Config{}, everything, unknownError},
	{"cuda segments", fake.Config{}, noVirtual, unknownError},
	{"xre 4", fake.Config{Face: fake.XPU4}, everything, -716},
	{"xre 5", fake.Config{Face: fake.XPU5}, everything, -716},
	{"plugin", fake.Config{Face: fake.Plugin}, everything, 3},
	{"minimal plugin", fake.Config{Face: fake.Plugin, Minimal: true}, everything, 3},
}

// run calls judge for the busy program with each of its calls failing in turn.
// The rig and the simulator check the ledger and the leaks.
func (s sweep) run(t *testing.T, kind fake.Call, fault fake.Fault, judge func(*testing.T, simRig, error)) (calls int) {
	for nth, reached := 1, true; reached; nth++ {
		reached = false // also if -run leaves the subtest out
		t.Run(fmt.Sprint(s.name, "/", kind, " ", nth), func(t *testing.T) {
			r := newSimRigOn(t, s.card, s.mix, memory.Config{Limit: busyLimit})
			before := r.calls(kind)
			fault.Call, fault.Nth = kind, nth
			remove := r.sim.Inject(fault)
			err := busyProgram(r.rig)
			if !fault.Sticky { // or else callers leave before the pool has tidied up
				requireEmpty(t, r.Stats())
				require.Equal(t, r.sim.Ledger().Bytes, r.Stats().Reserved)
			}
			err = errors.Join(err, r.Close())
			remove()
			requireEmpty(t, r.Stats())
			if reached = r.calls(kind)-before >= int64(nth); reached {
				calls++
				judge(t, r, err)
			} else {
				require.NoError(t, err)
			}
		})
	}
	return calls
}

func TestEveryFailedDriverCallSurfaces(t *testing.T) {
	for _, s := range sweeps {
		calls := 0
		for kind := fake.Malloc; kind <= fake.Unmap; kind++ {
			calls += s.run(t, kind, fake.Fault{Code: s.code}, func(t *testing.T, _ simRig, err error) {
				if kind == fake.MemInfo && err == nil { // The pool does without the answer.
					return
				}
				// Any refusal by a plugin counts as a lack of memory, which the pool may get around.
				if s.card.Face == fake.Plugin && (kind == fake.Malloc || kind == fake.HostAlloc) {
					if err != nil {
						require.ErrorIs(t, err, device.ErrOutOfMemory)
						require.ErrorContains(t, err, fmt.Sprintf("(code %d)", s.code))
					}
					return
				}
				var failure *device.Error
				require.ErrorAs(t, err, &failure)
				require.Equal(t, s.code, failure.Code)
			})
		}
		t.Log(s.name, calls, "calls")
		require.Greater(t, calls, 50)
	}
}

func TestDeathAtEveryDriverCallEndsCleanly(t *testing.T) {
	for _, s := range sweeps {
		s.run(t, fake.AnyCall, fake.Fault{Sticky: true}, func(t *testing.T, _ simRig, err error) {
			require.ErrorIs(t, err, device.ErrDeviceLost)
			require.NotErrorIs(t, err, context.DeadlineExceeded)
		})
	}
}
