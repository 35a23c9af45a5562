package smoke

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/device"
)

func TestPluginsChooseTheDevices(t *testing.T) {
	find := func(spec string, paths ...string) ([]DeviceReport, *runner) {
		r := &runner{cfg: Config{
			Spec: spec, Plugins: paths,
			List: func() []sluice.Backend { t.Error("other drivers were loaded"); return nil },
			Load: func(path string) (Plugin, error) {
				if path == "bad" {
					return Plugin{}, errors.New("bad is no plugin")
				}
				return Plugin{Type: path, List: func() ([]device.Info, error) {
					if path == "empty" {
						return nil, nil
					}
					return []device.Info{{Backend: path, Index: 3}}, nil
				}}, nil
			},
		}}
		return r.find(t.Context()), r
	}

	found, r := find("", "bad", "npu", "empty", "npu")
	assert.Equal(t, []DeviceReport{{Device: "npu:3"}}, found)
	assert.EqualError(t, errors.Join(r.failures...), "bad is no plugin\nempty: no devices")
	assert.Len(t, r.report.Plugins, 2)

	found, r = find("host", "npu")
	assert.Equal(t, []DeviceReport{{Device: "host"}}, found)
	assert.NoError(t, errors.Join(r.failures...))
	assert.Len(t, r.report.Plugins, 1)
}
