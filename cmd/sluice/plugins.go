package main

import (
	"errors"

	"github.com/sluice/sluice/cmd/sluice/internal/smoke"
	"github.com/sluice/sluice/customdevice"
)

func loadPlugin(path string) (smoke.Plugin, error) {
	p, err := customdevice.Load(path)
	if err != nil {
		return smoke.Plugin{}, err
	}
	missing := []smoke.MissingSlot{}
	for _, slot := range p.Missing() {
		missing = append(missing, smoke.MissingSlot{Name: slot.Name, Cost: slot.Cost})
	}
	habits := []smoke.Habit{}
	for _, habit := range p.Habits() {
		habits = append(habits, smoke.Habit(habit))
	}
	return smoke.Plugin{Type: p.Type(), Path: p.Path(), Missing: missing, Habits: habits, List: p.List}, nil
}

// loadPlugins loads every --plugin that it can.
func (a *app) loadPlugins() (err error) {
	for _, path := range a.plugins {
		_, failed := a.load(path)
		err = errors.Join(err, failed)
	}
	return err
}

func (a *app) printPlugin(p smoke.Plugin) {
	a.printMissingSlots(p)
	if len(p.Habits) > 0 {
		a.printf("\nplugin %s has known habits, which sluice works around:\n", plain(p.Type))
	}
	for _, habit := range p.Habits {
		a.printf("  %s\n    so %s\n", habit.Problem, habit.Remedy)
	}
}

func (a *app) printMissingSlots(p smoke.Plugin) {
	a.printf("\nplugin %s (%s)", plain(p.Type), plain(p.Path))
	if len(p.Missing) == 0 {
		a.printf(" fills every slot that sluice uses\n")
		return
	}
	a.printf(" leaves optional slots empty:\n")
	var rows [][]string
	for _, slot := range p.Missing {
		rows = append(rows, []string{"  " + slot.Name, slot.Cost})
	}
	a.printTable(rows)
}
