// Package failpoint lets tests fail, or kill the process at, any file operation that the tool makes.
package failpoint

import "os"

// Hook is called before each operation. Only tests set it.
var Hook func(op, path string) error

// Do runs one file operation, unless the hook fails it first.
func Do(op, path string, run func() error) error {
	if err := Check(op, path); err != nil {
		return err
	}
	return run()
}

// Check marks a point at which a test may inject a fault.
func Check(op, path string) error {
	if Hook == nil {
		return nil
	}
	return Hook(op, path)
}

// SectorHook is called before each read of a source's file from its disk. Only tests set it.
var SectorHook func(f *os.File, off, n int64) error

// CheckSectors marks a read that a test may fail, as a disk with bad sectors would.
func CheckSectors(f *os.File, off, n int64) error {
	if SectorHook == nil {
		return nil
	}
	return SectorHook(f, off, n)
}
