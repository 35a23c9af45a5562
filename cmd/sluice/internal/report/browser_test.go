package report

import (
	"context"
	"fmt"
	"image/png"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func findBrowser(t *testing.T) string {
	if path := os.Getenv("SLUICE_CHROMIUM"); path != "" {
		return path
	}
	for _, name := range []string{"chromium", "chromium-browser", "google-chrome"} {
		if path, err := exec.LookPath(name); err == nil {
			return path
		}
	}
	t.Skip("there is no Chromium on PATH, and SLUICE_CHROMIUM names none")
	return ""
}

// render returns the document as the browser parsed it, and how many pixels have each colour.
func render(t *testing.T, browser, page string) (dom string, pixels map[string]int) {
	dir := t.TempDir()
	file, shot := filepath.Join(dir, "page.html"), filepath.Join(dir, "page.png")
	require.NoError(t, os.WriteFile(file, []byte(page), 0o600))
	args := []string{
		"--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking",
		"--disable-component-update", "--disable-sync", "--user-data-dir=" + filepath.Join(dir, "profile"),
		"--window-size=900,1600", "--dump-dom", "--screenshot=" + shot,
	}
	if os.Geteuid() == 0 {
		args = append(args, "--no-sandbox") // it does not start otherwise
	}
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	var log strings.Builder
	cmd := exec.CommandContext(ctx, browser, append(args, "file://"+file)...)
	cmd.Stderr, cmd.WaitDelay = &log, 10*time.Second
	out, err := cmd.Output()
	require.NoError(t, err, log.String())

	f, err := os.Open(shot)
	require.NoError(t, err, log.String())
	defer func() { assert.NoError(t, f.Close()) }()
	picture, err := png.Decode(f)
	require.NoError(t, err)
	counts := map[[3]byte]int{}
	for y := range picture.Bounds().Dy() {
		for x := range picture.Bounds().Dx() {
			r, g, b, _ := picture.At(x, y).RGBA()
			counts[[3]byte{byte(r >> 8), byte(g >> 8), byte(b >> 8)}]++
		}
	}
	pixels = map[string]int{}
	for colour, n := range counts {
		pixels[fmt.Sprintf("#%x", colour)] = n
	}
	return string(out), pixels
}

func TestInABrowser(t *testing.T) {
	if testing.Short() {
		t.Skip("the sanitizers have nothing to find in a browser")
	}
	page := hostilePage(t)
	dom, pixels := render(t, findBrowser(t), page)

	const asText = "&lt;marquee id=x&gt;"
	assert.NotContains(t, dom, "<marquee")
	assert.Positive(t, strings.Count(dom, asText))
	assert.Equal(t, strings.Count(page, asText), strings.Count(dom, asText))

	// The colours show that the policy let the style through. Each has a light and a dark form.
	assert.Greater(t, pixels["#4a7fc1"]+pixels["#3f74b5"], 20_000, "the chart's live bytes")
	// The two blocks fill twelve rows of about 780 pixels.
	assert.InEpsilon(t, 12*780*rowHeight, pixels["#f0a63c"]+pixels["#d9932f"], 0.25, "the map's largest blocks")
}
