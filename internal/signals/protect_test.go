package signals

import (
	"os"
	"os/signal"
	"testing"

	"github.com/stretchr/testify/assert"
	"golang.org/x/sys/unix"
)

// replace gives a signal that no test sends another action, until the test ends.
func replace(t *testing.T, sig unix.Signal, a action) {
	old, _ := swap(sig, &a)
	t.Cleanup(func() { swap(sig, &old) })
}

func TestProtectPutsBackOnlyWhatTheProgramDependsOn(t *testing.T) {
	for name, c := range map[string]struct {
		sig     unix.Signal
		vendor  action
		putBack bool
	}{
		"an operator's signal":     {unix.SIGUSR1, action{handler: 0x1000}, true},
		"reset to the default":     {unix.SIGTERM, action{}, true},
		"a crash reporter":         {unix.SIGBUS, action{handler: 0x1000, flags: runsOnce}, true},
		"a driver's fault handler": {unix.SIGBUS, action{handler: 0x1000}, false},
		"a driver's timer":         {unix.SIGALRM, action{handler: 0x1000}, false},
		"a real-time signal":       {spare, action{handler: 0x1000}, false},
	} {
		t.Run(name, func(t *testing.T) {
			want, end := current(t, c.sig), Protect()
			replace(t, c.sig, c.vendor)
			end()
			if !c.putBack {
				want = action{handler: c.vendor.handler, flags: onStack}
			}
			assert.Equal(t, want, current(t, c.sig))
		})
	}
}

func TestProtectKeepsAHandlerThatTheProgramInstalledBetweenCalls(t *testing.T) {
	Protect()()
	replace(t, unix.SIGUSR1, action{handler: 0x1000})
	Protect()()
	assert.Equal(t, action{handler: 0x1000, flags: onStack}, current(t, unix.SIGUSR1))
}

func TestOverlappingCallsDoNotPutAVendorsHandlerBack(t *testing.T) {
	own, endFirst := current(t, unix.SIGUSR1), Protect()
	replace(t, unix.SIGUSR1, action{handler: 0x1000})
	endSecond := Protect()
	endFirst()
	endSecond()
	assert.Equal(t, own, current(t, unix.SIGUSR1))
}

func TestProtectLetsGoIgnoreAndCatchASignalMeanwhile(t *testing.T) {
	own, end := current(t, unix.SIGUSR2), Protect()
	signal.Ignore(unix.SIGUSR2)
	end()
	assert.EqualValues(t, sigIgnore, current(t, unix.SIGUSR2).handler)

	end = Protect()
	signal.Notify(make(chan os.Signal, 1), unix.SIGUSR2)
	end()
	assert.Equal(t, own.handler, current(t, unix.SIGUSR2).handler)
}
