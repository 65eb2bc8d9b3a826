//go:build !linux

package memory

import (
	"errors"
	"os"
)

// gauge measures the room.
type gauge func(own int64) room

// newGauge finds no limit: macOS swaps rather than kills.
func newGauge(string) gauge { return func(int64) room { return unlimited } }

func allocate(*os.File, int) error { return errors.ErrUnsupported }

func preferHugePages([]byte) {}

func anonymous(guess int64) int64 { return guess }
