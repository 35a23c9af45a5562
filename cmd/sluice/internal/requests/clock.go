package requests

import (
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/sluice/sluice/internal/input"
)

// A spreadsheet counts the days of the years 2009 to 2064 with these numbers.
const firstSerial, lastSerial = 40_000, 60_000

// unit is a way to read a bare number.
type unit struct{ micros, least, most float64 }

var (
	seconds = unit{1e6, 0, 1e11}
	// Finer units cover the years 2001 to 2286, so that a number's size tells its unit.
	units = []unit{seconds, {1e3, 1e12, 1e13}, {1, 1e15, 1e16}, {1e-3, 1e18, 1e19}}

	// rounded is a count since 1970 with fewer digits than the ten of whole seconds.
	rounded = regexp.MustCompile(`^\d([.,]\d{0,8})?E\+?(0?9|1\d)$`)
	// fillers are what locales put between the parts of a time.
	fillers = strings.NewReplacer(", ", " ", " AT ", " ", " AM", "AM", " PM", "PM")
)

// clock reads a log's timestamps. It keeps every layout that has fitted all of
// them, so that one 31/01 settles what each 01/02 means.
type clock struct {
	readings  []reading
	first     string
	firstLine int
}

type reading struct {
	layout string // empty for a bare number
	unit   unit
	micros []int64
}

// allReadings relies on time.Parse to take a fraction after any seconds.
func allReadings() (all []reading) {
	for _, u := range units {
		all = append(all, reading{unit: u})
	}
	layouts := []string{"20060102T150405", "Mon Jan 2 15:04:05 2006", "Mon Jan 2 15:04:05 UTC 2006"}
	for _, date := range []string{
		"2006-1-2T", "2006-1-2 ", "2006-1-2_", "2006/1/2 ", "2006.1.2 ", "20060102 ", "2006-Jan-2 ",
		"2.1.2006 ", "2/1/2006 ", "1/2/2006 ", "2-1-2006 ", "1-2-2006 ",
		"2 Jan 2006 ", "2-Jan-2006 ", "2/Jan/2006:", "2 January 2006 ", "Jan 2 2006 ", "January 2 2006 ",
		"Mon 2 Jan 2006 ", "Mon Jan 2 2006 ", "Monday 2 January 2006 ", "Monday January 2 2006 ",
		"2/1/06 ", "1/2/06 ", "06/1/2 ", "2.1.06 ", "2-Jan-06 ",
	} {
		for _, hour := range []string{"15:04:05", "15:04", "3:04:05PM", "3:04PM"} {
			layouts = append(layouts, date+hour)
		}
	}
	for _, layout := range layouts {
		for _, zone := range []string{"", "Z07:00", "Z0700", "Z07", " Z07:00", " Z0700", " -0700 MST", " UTC", " GMT"} {
			all = append(all, reading{layout: layout + zone})
		}
	}
	return all
}

func (c *clock) add(line int, cell string) error {
	if c.firstLine == 0 {
		c.readings, c.first, c.firstLine = allReadings(), cell, line
	}
	fitting, text := c.readings[:0], fillers.Replace(strings.Join(strings.Fields(strings.ToUpper(cell)), " "))
	if rounded.MatchString(text) {
		return fmt.Errorf("TIMESTAMP %s %s", input.Excerpt(cell), input.Rounded)
	}
	for _, r := range c.readings {
		if micros, ok := r.parse(text); ok {
			r.micros = append(r.micros, micros)
			fitting = append(fitting, r)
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

func (r *reading) parse(text string) (micros int64, ok bool) {
	if r.layout == "" {
		n, err := strconv.ParseFloat(strings.Replace(text, ",", ".", 1), 64)
		return int64(math.Round(n * r.unit.micros)), err == nil && n >= r.unit.least && n < r.unit.most
	}
	t, err := time.Parse(r.layout, text)
	return t.UnixMicro(), err == nil
}

// result needs at least one add, and none that failed.
func (c *clock) result() ([]int64, error) {
	micros := c.readings[0].micros
	if c.readings[0].unit == seconds && slices.Min(micros) >= firstSerial*1e6 && slices.Max(micros) < lastSerial*1e6 {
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
