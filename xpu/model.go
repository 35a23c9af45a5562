//go:build cgo

package xpu

import "fmt"

var models = []string{"K200", "K100", "R200", "R300", "R200-8F", "R200-8FS", "R100",
	"debug board", "R420", "RG800", "RG800-PRO", "RM80"}

// modelName names the product that the model attribute stands for.
func modelName(model uint64) string {
	const vendor = "Kunlunxin "
	switch {
	case model < uint64(len(models)):
		return vendor + models[model]
	case model >= 200 && model <= 223:
		return fmt.Sprintf("%sgeneration 2 virtual function (model %d)", vendor, model)
	case model < 300:
		return fmt.Sprintf("%sgeneration 2 (model %d)", vendor, model)
	case model < 600:
		return fmt.Sprintf("%sgeneration 3 (model %d)", vendor, model)
	}
	return fmt.Sprintf("%sXPU (model %d)", vendor, model)
}
