package main

import "encoding/json"

// outcome starts every JSON document.
type outcome struct {
	OK    bool   `json:"ok"`
	Error string `json:"error,omitempty"`
}

func outcomeOf(err error) outcome {
	if err != nil {
		return outcome{Error: err.Error()}
	}
	return outcome{OK: true}
}

func (outcome) isDocument() {}

// document is a struct that embeds outcome.
type document interface{ isDocument() }

func (a *app) emit(doc document) error {
	a.emitted = true
	e := json.NewEncoder(a.out)
	e.SetIndent("", "  ")
	e.SetEscapeHTML(false)
	return e.Encode(doc)
}
