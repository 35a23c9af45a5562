package main

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/sluice/sluice/cmd/sluice/internal/replay"
	"github.com/sluice/sluice/cmd/sluice/internal/report"
	"github.com/sluice/sluice/internal/bytesize"
)

// printReplay is told whether the user chose the trace's device.
func (a *app) printReplay(res replay.Result, chosen bool) {
	rows := [][]string{{"format", report.Describe(res.Format)}}
	if len(res.TraceDevices) > 1 {
		rows = append(rows, []string{"trace device", traceDevice(res, chosen)})
	}
	rows = append(rows, [][]string{
		{"device", label(res.Device, res.Simulated)},
		{"events", strconv.Itoa(res.Events)},
		{"streams", strconv.Itoa(res.Streams)},
		{"peak live", fmt.Sprintf("%s (%d bytes)", bytesize.Format(res.PeakLive), res.PeakLive)},
	}...)
	if res.Skipped > 0 {
		rows = append(rows, []string{"skipped", fmt.Sprintf("%d allocations and frees of zero bytes", res.Skipped)})
	}
	if res.SmallestDevice > 0 {
		rows = append(rows, []string{"smallest device", fmt.Sprintf("%s (%d MiB, %s x peak live)",
			bytesize.Format(res.SmallestDevice), res.SmallestDevice/bytesize.MiB, overLive(res, res.SmallestDevice))})
	}
	if res.VerifiedBlocks > 0 {
		rows = append(rows, []string{"verified", fmt.Sprintf("%d blocks", res.VerifiedBlocks)})
	}
	if res.CrossStreamChecks > 0 {
		rows = append(rows, []string{"cross-stream checks", fmt.Sprintf("%d passed", res.CrossStreamChecks)})
	}
	a.printTable(rows)
	a.printPasses(res)
	if res.Recorded != nil {
		a.printSentences("PyTorch's figure is not comparable with this replay:", res.Recorded.Caveats)
	}
	a.printSentences("Notes:", res.Notes)
}

func traceDevice(res replay.Result, chosen bool) string {
	const most = 16
	var all []string
	for _, index := range res.TraceDevices[:min(len(res.TraceDevices), most)] {
		all = append(all, strconv.Itoa(index))
	}
	if len(res.TraceDevices) > most {
		all = append(all, "...")
	}
	if chosen {
		return fmt.Sprintf("%d, of the devices %s", res.TraceDevice, strings.Join(all, ", "))
	}
	return fmt.Sprintf("%d, which has the most events of the devices %s; --trace-device picks another", res.TraceDevice, strings.Join(all, ", "))
}

func (a *app) printPasses(res replay.Result) {
	rows := [][]string{{"PASS", "PEAK RESERVED", "X PEAK LIVE", "DRIVER CALLS", "MODELLED DRIVER MS", "NS/OP"}}
	for i, p := range res.Passes {
		rows = append(rows, []string{
			strconv.Itoa(i + 1), bytesize.Format(p.PeakReserved), overLive(res, p.PeakReserved),
			strconv.FormatInt(p.DriverCalls, 10), fmt.Sprintf("%.1f", p.ModelledDriverMS), fmt.Sprintf("%.0f", p.NsPerOp),
		})
	}
	if r := res.Recorded; r != nil {
		ratio := "not comparable"
		if r.Comparable {
			ratio = overLive(res, r.PeakReserved)
		}
		rows = append(rows, []string{"PyTorch, as recorded", bytesize.Format(r.PeakReserved), ratio, "-", "-", "-"})
	}
	if len(rows) > 1 {
		a.printf("\n")
		a.printTable(rows)
	}
}

func (a *app) printSentences(heading string, sentences []string) {
	if len(sentences) > 0 {
		a.printf("\n%s\n", heading)
	}
	for _, text := range sentences {
		a.printf("  %s\n", plain(text))
	}
}

func overLive(res replay.Result, n int64) string {
	return fmt.Sprintf("%.3f", float64(n)/float64(res.PeakLive))
}
