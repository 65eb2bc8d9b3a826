// Package when reads times and durations as operators type them, and prints them in one way.
package when

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
	"time"
)

// Forms lists the ways to write a time, for help and errors.
const Forms = `RFC 3339, "2026-03-01 14:05", "14:05" or "90m ago"`

// Moment is a time that was typed.
type Moment struct {
	Time time.Time
	// Later is the other time that the text stands for, if a change of the clocks made it come twice.
	Later time.Time
}

// Note says which of two times was taken, or is empty.
func (m Moment) Note() string {
	if m.Later.IsZero() {
		return ""
	}
	return fmt.Sprintf("The clocks went back that night, so that time came twice. The earlier one is taken, %s. For the other, give %s.",
		UTC(m.Time), Flag(m.Later))
}

// UTC prints a time for people. Parse reads it back.
func UTC(t time.Time) string { return t.UTC().Format("2006-01-02 15:04:05.999999999") + " UTC" }

// Flag prints a time as one word of a command, which means the same whenever and wherever it is run.
func Flag(t time.Time) string { return t.UTC().Format(time.RFC3339Nano) }

// written is an optional day, an optional time of day, and an optional zone, in upper case.
var written = regexp.MustCompile(`^(\d{4}-\d\d-\d\d|YESTERDAY|TODAY)?(?:(?:^|[T ])(\d\d?:\d\d)(:\d\d(?:[.,]\d+)?)?)? ?(Z|UTC|GMT|[+-]\d\d(?::?\d\d)?)?$`)

// Parse reads a time. One with no zone is in the zone of now, and one with no day is the latest that is not after now.
func Parse(text string, now time.Time) (Moment, error) {
	text = strings.ToUpper(strings.Join(strings.Fields(text), " "))
	if amount, relative := strings.CutSuffix(text, " AGO"); relative {
		d, err := ParseDuration(amount)
		return Moment{Time: now.Add(-d).Truncate(time.Second).UTC()}, err
	}
	parts := written.FindStringSubmatch(text)
	if parts == nil || parts[1]+parts[2] == "" {
		return Moment{}, unreadable(text)
	}
	day, clock := parts[1], "00:00:00"
	if parts[2] != "" {
		clock = parts[2] + ":00"
	}
	if parts[3] != "" {
		clock = parts[2] + parts[3]
	}
	zone, err := zoneOf(parts[4], now.Location())
	if err != nil {
		return Moment{}, err
	}
	year, month, today := now.In(zone).Date()
	daysAgo := func(n int) string { return time.Date(year, month, today-n, 0, 0, 0, 0, time.UTC).Format(time.DateOnly) }
	switch day {
	case "":
		if m, err := onDay(daysAgo(0), clock, zone); err == nil && !m.Time.After(now) {
			return m, nil
		} else if errors.Is(err, errSkipped) && !m.Time.After(now) {
			return Moment{}, err
		}
		day = daysAgo(1)
	case "YESTERDAY":
		day = daysAgo(1)
	case "TODAY":
		day = daysAgo(0)
	}
	return onDay(day, clock, zone)
}

var namedZone = regexp.MustCompile(`\d:\d\d ?[A-Z][A-Z/_]+$`)

func unreadable(text string) error {
	if _, err := ParseDuration(strings.TrimPrefix(text, "-")); err == nil && text != "0" {
		return fmt.Errorf("that is a length of time; write %q", strings.ToLower(strings.TrimPrefix(text, "-"))+" ago")
	}
	if namedZone.MatchString(text) {
		return errors.New("use the 24-hour clock, and give a zone as UTC or as an offset such as +02:00, or leave it out for local time")
	}
	return errors.New("a time is " + Forms)
}

func zoneOf(text string, local *time.Location) (*time.Location, error) {
	switch text {
	case "":
		return local, nil
	case "Z", "UTC", "GMT":
		return time.UTC, nil
	}
	t, err := time.Parse("-0700", (strings.ReplaceAll(text, ":", "") + "00")[:5])
	if err != nil {
		return nil, fmt.Errorf("%s is not an offset from UTC", text)
	}
	_, offset := t.Zone()
	return time.FixedZone("", offset), nil
}

var errSkipped = errors.New("the clocks went forward over it")

// onDay finds when the clocks of a zone showed a time. If they skipped it, the error comes with about when they did.
func onDay(day, clock string, zone *time.Location) (Moment, error) {
	shown, err := time.Parse(time.DateTime, day+" "+clock)
	if err != nil {
		if _, err := time.Parse(time.DateOnly, day); err != nil {
			return Moment{}, fmt.Errorf("%s is not a day of the calendar, as year-month-day", day)
		}
		return Moment{}, fmt.Errorf("%s is not a time of day", clock)
	}
	if shown.Year() < 1970 {
		return Moment{}, fmt.Errorf("%s is before 1970", day)
	}
	// time.Date does not say which offset it takes near a change, so those of the day before and after are both tried.
	var fits []time.Time
	var t time.Time
	for _, near := range []time.Duration{-day24, day24} {
		_, offset := shown.Add(near).In(zone).Zone()
		t = shown.Add(-time.Duration(offset) * time.Second)
		if _, actual := t.In(zone).Zone(); actual == offset {
			fits = append(fits, t)
		}
	}
	switch {
	case len(fits) == 0:
		return Moment{Time: t}, fmt.Errorf("there was no %s on %s here: %w", clock, day, errSkipped)
	case len(fits) == 2 && !fits[0].Equal(fits[1]):
		return Moment{Time: fits[0], Later: fits[1]}, nil
	}
	return Moment{Time: fits[0]}, nil
}
