package backups

import (
	"cmp"
	"fmt"
	"path"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// Entry is one file in a folder, or one object under a prefix.
type Entry struct {
	// Source names it for a command, and Path within the folder.
	Source, Path string
	Size         int64
	Modified     time.Time
	// Given is set for a file that the operator has named by itself.
	Given bool
}

var (
	// sideFiles lie beside backups and are none: checksums, metadata, unfinished files, SQLite's logs, and what Gardener
	// and OpenShift keep that is not a snapshot.
	sideFiles = regexp.MustCompile(`(?i)(^|/)(\.|lost\+found/|incr-|readme|static_kuberesources_)|` +
		`(^|/)(sha\d*|md5|b2|check)sums?(\.\w+)?$|(-wal|-shm|-journal)$|` +
		`\.(sha\d*|sha\d+sum|md5|md5sum|sum|sums|sig|json|ya?ml|meta|rkestate|part|partial|tmp|lock|log|txt|md|prom|html|sh|env|conf|cfg|ini|toml|pem|crt|key)$`)
	backupNames = regexp.MustCompile(`(?i)etcd|snap|backup|\.db\b|^db\b`)
)

// MayBeBackup reports whether a file is worth opening, by its path within the folder.
func MayBeBackup(path string) bool { return !sideFiles.MatchString(path) }

// NamedAsBackup reports whether a file that holds no store was meant to. An error page that a script has saved under the
// backup's name is a failed backup, and a README is none.
func (e Entry) NamedAsBackup() bool {
	_, _, timed := timeInName(e.Path, time.Local)
	return e.Given || timed || backupNames.MatchString(path.Base(e.Path))
}

var (
	dateAndTime = regexp.MustCompile(`(?:^|\D)(20\d\d)[-_./]?([01]\d)[-_./]?([0-3]\d)` +
		`(?:[-_T. /]{0,2}([0-2]\d)(?:[-_:.h]?([0-5]\d)(?:[-_:.m]?([0-5]\d))?)?(?:\.\d+)?(Z|\+[01]\d:?\d\d|-[01]\d:\d\d)?` +
		`(?:[-_ ]?([AaPp])[Mm]\b)?)?(?:\D|$)`)
	// yearLast is a date of which nothing says whether the day or the month comes first.
	yearLast = regexp.MustCompile(`(^|\D)[0-3]\d[-_.][0-3]\d[-_.]20\d\d(\D|$)`)
	unixTime = regexp.MustCompile(`(?:^|\D)(1[5-9]\d{8}|2[0-4]\d{8})(?:\.\D[^/]*)?$`)
	// bitnamiName is in UTC, and does not say so.
	bitnamiName = regexp.MustCompile(`(^|/)db-\d{4}-\d\d-\d\d_\d\d-\d\d$`)
)

// timeInName finds the last time in a path, and how long a period it names: a date alone stands for a day. One without a
// zone is taken to be in zone.
func timeInName(name string, zone *time.Location) (at time.Time, period time.Duration, found bool) {
	if bitnamiName.MatchString(name) {
		zone = time.UTC
	}
	for _, m := range dateAndTime.FindAllStringSubmatch(yearLast.ReplaceAllString(name, "/"), -1) {
		if hour, _ := strconv.Atoi(m[4]); m[8] != "" { // it is two digits
			m[4] = fmt.Sprintf("%02d", hour%12+12*strings.Count(strings.ToUpper(m[8]), "P"))
		}
		text := fmt.Sprintf("%s-%s-%s %s:%s:%s", m[1], m[2], m[3], cmp.Or(m[4], "00"), cmp.Or(m[5], "00"), cmp.Or(m[6], "00"))
		layout := time.DateTime
		if m[7] != "" {
			text, layout = text+strings.ReplaceAll(m[7], ":", ""), layout+"Z0700"
		}
		named := time.Second
		if m[4] == "" {
			named = 24 * time.Hour
		} else if m[5] == "" {
			named = time.Hour
		}
		if parsed, err := time.ParseInLocation(layout, text, zone); err == nil && (!found || named <= period) {
			at, period, found = parsed, named, true
		}
	}
	// Ten digits may be a date and an hour too, and for the years of etcd that reading has come first.
	if m := unixTime.FindStringSubmatch(name); m != nil && (!found || period > time.Hour) {
		seconds, _ := strconv.ParseInt(m[1], 10, 64) // they are ten digits
		return time.Unix(seconds, 0), time.Second, true
	}
	return at, period, found
}

// statedTime is the time that is known without reading the file. Its own is the more exact where it falls within the day
// or the hour that its name gives. A name that lies in the future was written in another zone.
func (e Entry) statedTime() (time.Time, Clock) {
	at, period, found := timeInName(e.Path, time.Local)
	within := period > time.Second && !e.Modified.Before(at) && e.Modified.Before(at.Add(period))
	if !found || within || at.After(time.Now().Add(clockSlack)) {
		return e.Modified, FromFile
	}
	return at, FromName
}

var (
	digits     = regexp.MustCompile(`\d+`)
	longNumber = regexp.MustCompile(`\d{4,}`)
	wrappers   = regexp.MustCompile(`(\.(age|gz|zst|lz4|zip))+$`)
)

// series is the same for the backups that one job has saved. Their names differ only in their wrappers, and in their
// times or else their numbers. Beside a time, a short number is part of a host's name.
func (e Entry) series() string {
	name := wrappers.ReplaceAllString(e.Path, "")
	if _, _, timed := timeInName(name, time.Local); !timed {
		return digits.ReplaceAllString(name, "0")
	}
	return longNumber.ReplaceAllString(dateAndTime.ReplaceAllString(name, "/"), "0")
}

// compareNames orders names with their numbers as numbers.
func compareNames(a, b Entry) int {
	padded := func(name string) string {
		return digits.ReplaceAllStringFunc(name, func(n string) string { return fmt.Sprintf("%020s", n) })
	}
	return strings.Compare(padded(a.Path), padded(b.Path))
}

// NamedTime is the period that a backup's name gives, which unlike the file's own time survives copying. Both ends are zero
// if the name gives none.
func NamedTime(name string) (from, to time.Time) {
	at, period, found := timeInName(path.Base(name), time.Local)
	if !found {
		return from, to
	}
	return at.UTC(), at.Add(period).UTC()
}
