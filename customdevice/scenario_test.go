//go:build cgo

package customdevice_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/customdevice"
	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/memory"
)

// scenarioVariable makes the test binary run one scenario on the plugin that its
// argument names. Scenarios get a process each, since a habit may end or hang it.
const scenarioVariable = "SLUICE_TEST_SCENARIO"

var scenarios = map[string]func(*customdevice.Plugin) error{
	"crowd":       runCrowd,
	"large":       runLarge,
	"second card": runSecondCard,
}

func runScenario(name, path string) error {
	p, err := customdevice.Load(path)
	if err != nil {
		return err
	}
	return scenarios[name](p)
}

// watchedOutput ends a child that says that it will never end by itself.
type watchedOutput struct {
	text strings.Builder
	kill func()
}

func (w *watchedOutput) Write(p []byte) (int, error) {
	w.text.Write(p)
	if strings.Contains(w.text.String(), "spinning for ever") {
		w.kill()
	}
	return len(p), nil
}

// inChild runs a scenario on a library, and returns what it printed.
func inChild(t *testing.T, scenario, library string, env ...string) (string, error) {
	t.Helper()
	path := build(t, library)
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	output := &watchedOutput{kill: cancel}
	cmd := exec.CommandContext(ctx, os.Args[0], path)
	cmd.Env = slices.Concat(os.Environ(), []string{scenarioVariable + "=" + scenario, "GORACE=atexit_sleep_ms=0"}, env)
	cmd.Stdout, cmd.Stderr = output, output
	err := cmd.Run()
	require.NotErrorIs(t, ctx.Err(), context.DeadlineExceeded, output.text.String())
	return output.text.String(), err
}

// withPool opens a Device of its own for the pool.
func withPool(p *customdevice.Plugin, index int, use func(*memory.Pool) error) error {
	dev, err := customdevice.Open(p.Type(), index)
	if err != nil {
		return err
	}
	pool, err := memory.New(dev, memory.Config{})
	if err != nil {
		return errors.Join(err, dev.Close())
	}
	return errors.Join(use(pool), pool.Close(), dev.Close())
}

// runCrowd keeps several Devices on each card busy with short-lived streams.
func runCrowd(p *customdevice.Plugin) error {
	cards, err := p.List()
	if err != nil {
		return err
	}
	var wg sync.WaitGroup
	errs := make([]error, 6)
	for worker := range errs {
		wg.Go(func() {
			errs[worker] = withPool(p, cards[worker%len(cards)].Index, func(pool *memory.Pool) (err error) {
				for round := 0; round < 40 && err == nil; round++ {
					err = passOn(pool, byte(worker*40+round))
				}
				return err
			})
		})
	}
	wg.Wait()
	return errors.Join(errs...)
}

// passOn sends bytes up one new stream and down another.
func passOn(pool *memory.Pool, value byte) error {
	ctx, want, got := context.Background(), bytes.Repeat([]byte{value}, 16*kib), make([]byte, 16*kib)
	up, upErr := pool.NewStream(memory.StreamConfig{})
	down, downErr := pool.NewStream(memory.StreamConfig{})
	x, xErr := pool.Alloc(up, 16*kib)
	y, yErr := pool.Alloc(up, 16*kib)
	err := errors.Join(upErr, downErr, xErr, yErr, up.Upload(ctx, x, want), up.Copy(y, x), down.Download(ctx, got, y),
		x.Free(), y.Free(), up.Close(), down.Close())
	if err == nil && !bytes.Equal(want, got) {
		return errors.New("wrong bytes came back")
	}
	return err
}

// runLarge needs most of a card of 60 MiB twice, so the cache must go back between.
func runLarge(p *customdevice.Plugin) error {
	return withPool(p, 0, func(pool *memory.Pool) error {
		s, err := pool.NewStream(memory.StreamConfig{})
		for _, size := range []int64{40 * mib, 50 * mib} {
			x, allocErr := pool.Alloc(s, size)
			err = errors.Join(err, allocErr, x.Free())
		}
		return err
	})
}

// runSecondCard opens card 1 before any other, and prints what can be had then.
func runSecondCard(p *customdevice.Plugin) error {
	return withPool(p, 1, func(pool *memory.Pool) error {
		if err := passOn(pool, 1); err != nil {
			return err
		}
		cards, err := p.List()
		for _, card := range cards {
			fmt.Println("listed", card.Spec())
		}
		first, openErr := customdevice.Open(p.Type(), 0)
		switch {
		case errors.Is(openErr, device.ErrUnavailable):
			fmt.Println(openErr)
		case openErr != nil:
			return openErr
		default:
			err = errors.Join(err, first.Close())
		}
		return errors.Join(err, passOn(pool, 2))
	})
}
