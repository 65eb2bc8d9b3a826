package backups

import (
	"path"
	"time"
)

// NamedTime is the period that a backup's name gives, which unlike the file's own time survives copying. Both ends are zero
// if the name gives none.
func NamedTime(name string) (from, to time.Time) {
	at, period, found := timeInName(path.Base(name), time.Local)
	if !found {
		return from, to
	}
	return at.UTC(), at.Add(period).UTC()
}
