// Package fake lets tests run device code with no hardware, and fails them when
// that code breaks the device's rules.
//
// Building with -tags fake (and cgo) puts a simulator where the vendor's driver
// would be; the real backends run on it unchanged. Without the tag this package
// has only [DefaultViolations] and its types. A test claims a device of its own, and so can
// run in parallel:
//
//	sim := fake.New(t, fake.Config{Memory: 100 << 20})
//	dev, err := sluice.Open(sim.Spec())
//
// Config.Face chooses among CUDA, the two XPU runtimes and a plugin.
//
// Streams are real queues whose work runs late and in a seeded order, and
// Kernel queues a Go function on one. Races are judged by what is ordered
// before what, so one is reported even when the bytes come out right.
// docs/testing.md is the manual.
package fake
