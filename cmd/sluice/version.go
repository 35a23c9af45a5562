package main

import (
	"cmp"
	"runtime"
	"runtime/debug"
)

type versionDocument struct {
	outcome
	Version  string `json:"version"`
	Go       string `json:"go"`
	Platform string `json:"platform"`
}

// printVersion shows what the go command stamped: the tag, or one made of the commit.
func (a *app) printVersion() error {
	doc := versionDocument{outcomeOf(nil), "(devel)", runtime.Version(), runtime.GOOS + "/" + runtime.GOARCH}
	if info, ok := debug.ReadBuildInfo(); ok {
		doc.Version = cmp.Or(info.Main.Version, doc.Version)
	}
	if a.json {
		return a.emit(doc)
	}
	a.printf("sluice %s %s %s\n", doc.Version, doc.Go, doc.Platform)
	return nil
}
