package main

import (
	"os"
	"runtime/debug"
)

// Most of the heap is rows and keys, which hold no pointers. Collecting more often than Go does by default then costs
// little, and keeps the peak near what is in use.
func init() {
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(30)
	}
}
