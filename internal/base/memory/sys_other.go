//go:build !linux

package memory

import (
	"errors"
	"os"
)

// newGauge finds no limit: macOS swaps rather than kills.
func newGauge(string) gauge { return func(heap) room { return unlimited } }

func allocate(*os.File, int) error { return errors.ErrUnsupported }

func preferHugePages([]byte) {}

func anonymous(guess int64) int64 { return guess }
