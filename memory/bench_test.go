package memory_test

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/memory"
)

// BenchmarkPair times a warm Alloc and Free among live blocks with holes between.
func BenchmarkPair(b *testing.B) {
	random := rand.New(rand.NewPCG(1, 1))
	var sizes [256]int64
	for i := range sizes {
		sizes[i] = (512 + random.Int64N(512)) << random.IntN(12)
	}
	for _, live := range []int{10, 10_000} {
		b.Run(fmt.Sprint(live, " live"), func(b *testing.B) {
			r := newRig(b, card{spec: "host"}, everything, memory.Config{})
			s := r.stream()
			var kept, holes []memory.Buffer
			for i := range live {
				kept, holes = append(kept, r.alloc(s, sizes[i%256])), append(holes, r.alloc(s, sizes[(i+7)%256]))
			}
			r.free(holes...)
			b.ReportAllocs()
			for i := 0; b.Loop(); i++ {
				x, err := r.Alloc(s, sizes[i%256])
				if err == nil {
					err = x.Free()
				}
				if err != nil {
					require.NoError(b, err)
				}
			}
			r.free(kept...)
		})
	}
}
