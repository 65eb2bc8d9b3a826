//go:build !linux

package badsector

import "os"

func openDirect(*os.File) *os.File { return nil }

func stopReadahead(*os.File) {}
