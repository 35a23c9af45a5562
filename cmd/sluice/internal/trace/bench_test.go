package trace_test

import (
	"bytes"
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/cmd/sluice/internal/trace"
)

func BenchmarkRead(b *testing.B) {
	const live = 1000
	for _, events := range []int{1_000_000, 10_000_000} {
		b.Run(fmt.Sprint(events), func(b *testing.B) {
			var text []byte
			for id := range events/2 + live {
				if id < events/2 {
					text = fmt.Appendf(text, "a %d %d %d\n", id, 512+id*7919%1_000_000, id%4)
				}
				if id >= live {
					text = fmt.Appendf(text, "f %d\n", id-live)
				}
			}
			b.ReportAllocs()
			for b.Loop() {
				tr, err := trace.Read("t", bytes.NewReader(text))
				require.NoError(b, err)
				require.Equal(b, events, len(tr.Events))
			}
		})
	}
}
