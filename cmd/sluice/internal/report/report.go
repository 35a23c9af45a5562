// Package report draws a replay as one HTML page, which has no script, loads
// nothing, and has a size that does not depend on the trace's.
package report

import (
	"crypto/sha256"
	_ "embed"
	"encoding/base64"
	"errors"
	"fmt"
	"html/template"
	"io"
	"path/filepath"
	"strings"

	"github.com/sluice/sluice/cmd/sluice/internal/replay"
	"github.com/sluice/sluice/cmd/sluice/internal/trace"
	"github.com/sluice/sluice/internal/bytesize"
	"github.com/sluice/sluice/internal/input"
)

var (
	//go:embed page.html
	markup string
	//go:embed page.css
	baseStyle string
)

// page is what the template shows. Text from the input is plain strings, which
// the template escapes.
type page struct {
	Style     template.CSS
	StyleHash string
	Title     string
	Facts     []string
	Failure   string
	Figures   []figure
	Caveats   []string
	Notes     []string
	Chart     chart
	Map       memoryMap
	Holders   []holder

	ManyStreams bool
}

type figure struct{ Name, Value, Detail string }

// Write draws res, which is a replay of tr with a picture.
func Write(w io.Writer, tr *trace.Trace, res replay.Result) error {
	pic := res.Picture
	if pic == nil {
		return errors.New("the replay took no picture")
	}
	t, err := template.New("page").Funcs(template.FuncMap{"bytes": bytesize.Format, "count": count, "plural": plural}).Parse(markup)
	if err != nil {
		return err
	}
	style := baseStyle + highlights()
	hash := sha256.Sum256([]byte(style))
	p := page{
		Style:     template.CSS(style),
		StyleHash: base64.StdEncoding.EncodeToString(hash[:]),
		Title:     input.Visible(filepath.Base(tr.Name), longestLabel),
		Facts:     facts(tr, res),
		Figures:   figures(tr, res),
		Notes:     sentences(tr.Notes),
		Chart:     newChart(tr, pic),
		Map:       newMemoryMap(tr, pic),
		Holders:   holders(tr, pic.Blocks),

		ManyStreams: tr.Streams > 1,
	}
	if res.Recorded != nil {
		p.Caveats = sentences(res.Recorded.Caveats)
	}
	if pic.OutOfMemory {
		p.Failure = failure(tr, pic)
	}
	return t.Execute(w, p)
}

func failure(tr *trace.Trace, pic *replay.Picture) string {
	text := fmt.Sprintf("Event %s, at %s, asked for %s", count(pic.Event+1), tr.Place(pic.Event), bytesize.Format(tr.Events[pic.Event].Size))
	if label := tr.Label(pic.Event); label != "" {
		text += " in " + input.Visible(label, longestLabel)
	}
	if pic.Cause != "" {
		text += ". Cause: " + string(pic.Cause)
	}
	return text + "."
}

// highlights lights up a listed block and its row while either is pointed at.
func highlights() string {
	selectors := make([]string, listed)
	for i := range selectors {
		selectors[i] = fmt.Sprintf("main:has(.n%[1]d:hover) .n%[1]d", i+1)
	}
	return strings.Join(selectors, ",") + "{--largest:var(--lit);--row:var(--free)}\n"
}

func facts(tr *trace.Trace, res replay.Result) []string {
	source := Describe(tr.Format)
	if len(tr.Devices) > 1 {
		source += fmt.Sprintf(", device %d (one of %d)", tr.Device, len(tr.Devices))
	}
	device := "replayed on " + input.Visible(res.Device, longestTip)
	if res.Simulated {
		device += " (simulated)"
	}
	all := []string{source, plural(res.Events, "event"), plural(res.Streams, "stream"), device}
	if res.Picture.Capacity > 0 {
		all = append(all, "capacity "+bytesize.Format(res.Picture.Capacity))
	}
	return all
}

func figures(tr *trace.Trace, res replay.Result) []figure {
	overLive := func(n int64) string { return fmt.Sprintf("%.3f × peak live", float64(n)/float64(tr.PeakLive)) }
	reserved := peakReserved(res.Picture)
	all := []figure{
		{"Peak live", bytesize.Format(tr.PeakLive), "the most that the trace holds"},
		{"sluice reserved", bytesize.Format(reserved), overLive(reserved)},
	}
	if res.Picture.Pass > 1 {
		all[1].Name += fmt.Sprintf(", pass %d", res.Picture.Pass)
	}
	if res.Picture.OutOfMemory {
		all[1].Detail = "at most, before it ran out"
	}
	if r := res.Recorded; r != nil {
		f := figure{"PyTorch reserved", bytesize.Format(r.PeakReserved), overLive(r.PeakReserved)}
		if !r.Comparable {
			f.Detail = "not comparable; see below"
		}
		all = append(all, f)
	}
	if n := res.SmallestDevice; n > 0 {
		all = append(all, figure{"Smallest device", bytesize.Format(n), overLive(n)})
	}
	return all
}

func peakReserved(pic *replay.Picture) (peak int64) {
	for _, c := range pic.Columns {
		peak = max(peak, c.MostReserved)
	}
	return peak
}
