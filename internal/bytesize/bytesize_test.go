package bytesize_test

import (
	"math"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/sluice/sluice/internal/bytesize"
)

func TestParse(t *testing.T) {
	for text, want := range map[string]int64{
		"20GiB":               20 << 30,
		"20 GB":               20e9,
		"20\u00a0gb":          20e9,
		" 20Gi ":              20 << 30,
		"512m":                512 << 20,
		"512M":                512 << 20,
		"512MB":               512e6,
		"1.5g":                3 << 29,
		".5t":                 1 << 39,
		"0.1k":                102,
		"4.35GB":              4_350_000_000,
		"010k":                10 << 10,
		"4096":                4096,
		"1 byte":              1,
		"9007199254740993":    1<<53 + 1,
		"9223372036854775807": math.MaxInt64,
	} {
		got, err := bytesize.Parse(text)
		assert.NoError(t, err, text)
		assert.Equal(t, want, got, text)
	}
}

func TestParseRefuses(t *testing.T) {
	for text, want := range map[string]string{
		"":                    "not a size",
		"GiB":                 "not a size",
		"NaN":                 "not a size",
		"1e9":                 "not a size",
		"1 000":               "not a size",
		"1.2.3g":              "not a size",
		"1,5GB":               "ambiguous",
		"1,024":               "ambiguous",
		"1.024":               "whole number",
		"20 gigs":             `unknown unit "gigs"`,
		"-1g":                 "at least one byte",
		"0":                   "at least one byte",
		"0.0001k":             "at least one byte",
		"8192PiB":             "too large",
		"9223372036854775808": "too large",
	} {
		_, err := bytesize.Parse(text)
		assert.ErrorContains(t, err, want, text)
		assert.ErrorContains(t, err, strconv.Quote(text))
	}
}

func TestFormat(t *testing.T) {
	for n, want := range map[int64]string{
		0: "0 B", 1023: "1023 B", 1024: "1 KiB", 3 << 29: "1.50 GiB", 20e9: "18.63 GiB", math.MaxInt64: "8 EiB",
	} {
		assert.Equal(t, want, bytesize.Format(n))
	}
}
