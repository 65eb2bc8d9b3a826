//go:build !linux

package badsector

import "os"

func OpenDirect(*os.File) *os.File { return nil }

func stopReadahead(*os.File) {}
