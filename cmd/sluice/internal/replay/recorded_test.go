package replay

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/sluice/sluice/cmd/sluice/internal/trace"
)

func TestWhenPyTorchsFigureIsComparable(t *testing.T) {
	tr := parse(t, "a 1 %d 0\n", 6*mib)
	for name, c := range map[string]struct {
		cfg      Config
		fromFile []string
		caveat   string
	}{
		"cold":       {},
		"roomy":      {cfg: Config{Capacity: 20 * mib}},
		"warm cache": {fromFile: []string{"It was warm."}, caveat: "It was warm."},
		"cramped":    {cfg: Config{Capacity: 8 * mib}, caveat: "held to 8 MiB"},
		"unfinished": {cfg: Config{Capacity: 2 * mib}, caveat: "did not reach the end"},
		"verified":   {cfg: Config{Device: openHost(t), Verify: true}, caveat: "Verifying"},
	} {
		tr.Recorded = &trace.Recorded{PeakReserved: 20 * mib, Caveats: c.fromFile}
		res, err := Run(t.Context(), tr, c.cfg)
		assert.Equal(t, name == "unfinished", err != nil, "%s: %v", name, err)
		assert.Equal(t, 20*mib, res.Recorded.PeakReserved, name)
		assert.Equal(t, c.caveat == "", res.Recorded.Comparable, name)
		assert.Contains(t, strings.Join(res.Recorded.Caveats, " "), c.caveat, name)
	}
}
