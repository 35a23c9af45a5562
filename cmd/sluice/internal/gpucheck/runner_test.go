package main

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestCommandThatHangsIsEnded(t *testing.T) {
	log, err := os.Create(filepath.Join(t.TempDir(), "log"))
	require.NoError(t, err)
	defer func() { assert.NoError(t, log.Close()) }()
	hang := command{path: "sh", args: []string{"-c", "ulimit -c 0; exec sleep 1000"}, limit: 100 * time.Millisecond}
	_, err = runner{log}.run(t.Context(), hang)
	assert.EqualError(t, err, "its time limit of 100ms was reached")
}

func TestMedian(t *testing.T) {
	assert.Equal(t, 2.0, median([]float64{9, 1, 2}))
	assert.Equal(t, 2.5, median([]float64{9, 1, 3, 2}))
}
