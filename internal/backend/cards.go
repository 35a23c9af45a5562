package backend

import (
	"errors"
	"fmt"
	"strings"

	"github.com/sluice/sluice/device"
)

// CheckIndex refuses a number that no card can have.
func CheckIndex(backend string, index int) error {
	if index < 0 {
		return fmt.Errorf("%s: %w: card number %d is negative", backend, device.ErrInvalid, index)
	}
	return nil
}

// List describes each of the cards. One that fails does not hide the others.
func List(indexes []int, describe func(index int) (device.Info, error)) ([]device.Info, error) {
	var found []device.Info
	var errs []error
	for _, index := range indexes {
		if info, err := describe(index); err != nil {
			errs = append(errs, err)
		} else {
			found = append(found, info)
		}
	}
	return found, errors.Join(errs...)
}

// Inventory turns the result of listing a backend's cards into a hint for
// someone who asked for an absent one.
func Inventory(cards []device.Info, err error) string {
	if len(cards) == 0 {
		return fmt.Sprint(err)
	}
	specs := make([]string, len(cards))
	for i, card := range cards {
		specs[i] = card.Spec()
	}
	return "found " + strings.Join(specs, ", ")
}
