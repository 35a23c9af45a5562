package requests

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/sluice/sluice/internal/input"
)

const (
	// unixSeconds stands for a bare number among the layouts.
	unixSeconds = "seconds"
	// maxSeconds is in the year 5138. Today's date in milliseconds is beyond it.
	maxSeconds = 1e11
	// A spreadsheet counts the days of the years 2009 to 2064 with these numbers.
	firstSerial, lastSerial = 40_000, 60_000
)

// clock reads a log's timestamps. It keeps every layout that has fitted all of
// them, so that one 31/01 settles what each 01/02 means.
type clock struct {
	readings  []reading
	first     string
	firstLine int
}

type reading struct {
	layout string
	micros []int64
}

// allReadings relies on time.Parse to take a fraction after any seconds.
func allReadings() []reading {
	all := []reading{{layout: unixSeconds}}
	for _, date := range []string{
		"2006-1-2T", "2006-1-2 ", "2006/1/2 ", "2006.1.2 ", "2.1.2006 ",
		"2/1/2006 ", "1/2/2006 ", "2-1-2006 ", "1-2-2006 ",
		"2 Jan 2006 ", "2-Jan-2006 ", "2 January 2006 ", "Jan 2, 2006 ", "January 2, 2006 ",
		"2/1/2006, ", "1/2/2006, ", "2.1.2006, ", "Jan 2 2006 ", "Mon, 2 Jan 2006 ",
		"2/1/06 ", "1/2/06 ", "06/1/2 ", "2.1.06 ", "2-Jan-06 ",
	} {
		for _, hour := range []string{"15:04:05", "15:04", "3:04:05 PM", "3:04 PM"} {
			for _, zone := range []string{"", "Z07:00", "Z0700", "Z07", " Z07:00", " Z0700", " UTC", " GMT"} {
				all = append(all, reading{layout: date + hour + zone})
			}
		}
	}
	return all
}

func (c *clock) add(line int, cell string) error {
	if c.firstLine == 0 {
		c.readings, c.first, c.firstLine = allReadings(), cell, line
	}
	fitting, text := c.readings[:0], strings.ToUpper(cell)
	for _, r := range c.readings {
		if micros, ok := parseTime(r.layout, text); ok {
			fitting = append(fitting, reading{r.layout, append(r.micros, micros)})
		}
	}
	c.readings = fitting
	switch {
	case len(fitting) > 0:
		return nil
	case line == c.firstLine:
		return fmt.Errorf(`TIMESTAMP %s is not a date and time such as "2023-11-16 18:17:03.98", or a number of seconds`,
			input.Excerpt(cell))
	}
	return fmt.Errorf("TIMESTAMP %s is not a time written like those above it, which begin with %s",
		input.Excerpt(cell), input.Excerpt(c.first))
}

func parseTime(layout, text string) (micros int64, ok bool) {
	if layout == unixSeconds {
		seconds, err := strconv.ParseFloat(strings.Replace(text, ",", ".", 1), 64)
		return int64(math.Round(seconds * 1e6)), err == nil && seconds >= 0 && seconds < maxSeconds
	}
	t, err := time.Parse(layout, text)
	return t.UnixMicro(), err == nil
}

// result needs at least one add, and none that failed.
func (c *clock) result() ([]int64, error) {
	micros := c.readings[0].micros
	if c.readings[0].layout == unixSeconds && slices.Min(micros) >= firstSerial*1e6 && slices.Max(micros) < lastSerial*1e6 {
		return nil, fmt.Errorf("TIMESTAMP %s is ambiguous, as it may be seconds or a spreadsheet's count of days: write dates as 2023-11-16, or count seconds from 0",
			input.Excerpt(c.first))
	}
	for _, other := range c.readings[1:] {
		if !slices.Equal(other.micros, micros) {
			return nil, fmt.Errorf("TIMESTAMP %s is ambiguous, as no row shows which part is the day: write dates as 2023-11-16",
				input.Excerpt(c.first))
		}
	}
	return micros, nil
}
