//go:build !linux

package fileio

import "os"

const noAccessTime = 0

// NextData is the offset of the first byte of f from off that may hold data.
func NextData(_ *os.File, off, _ int64) int64 { return off }
