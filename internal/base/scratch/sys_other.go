//go:build !linux

package scratch

import (
	"errors"
	"os"
)

func unnamedFile(string) (f *os.File, link func(path string) error, err error) {
	return nil, nil, errors.ErrUnsupported
}

// PathOf is a path by which a library can open the file that Output is filling.
func PathOf(f *os.File) string { return f.Name() }
