//go:build !linux

package scratch

import (
	"errors"
	"os"
)

func unnamedFile(string) (f *os.File, link func(path string) error, err error) {
	return nil, nil, errors.ErrUnsupported
}
