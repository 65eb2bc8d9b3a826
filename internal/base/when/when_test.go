package when

import (
	"strings"
	"testing"
	"time"
	_ "time/tzdata"
)

func berlin(t *testing.T, utc string) time.Time {
	t.Helper()
	zone, err := time.LoadLocation("Europe/Berlin")
	if err != nil {
		t.Fatal(err)
	}
	now, err := time.Parse(time.RFC3339, utc)
	if err != nil {
		t.Fatal(err)
	}
	return now.In(zone)
}

func TestParse(t *testing.T) {
	const (
		afternoon = "2026-03-02T14:30:00.7Z" // 15:30 in Berlin
		night     = "2026-03-01T23:10:00Z"   // ten past midnight there
		spring    = "2026-03-29T10:00:00Z"   // 02:00 became 03:00 that day
		autumn    = "2026-10-25T10:00:00Z"   // 03:00 became 02:00
	)
	for _, c := range []struct{ now, text, want, later string }{
		{afternoon, "2026-03-01T14:05:00Z", "2026-03-01T14:05:00Z", ""},
		{afternoon, "2026-03-01t14:05:00.25z", "2026-03-01T14:05:00.25Z", ""},
		{afternoon, "2026-03-01T14:05:00-05:30", "2026-03-01T19:35:00Z", ""},
		{afternoon, "2026-03-01 14:05", "2026-03-01T13:05:00Z", ""},
		{afternoon, " 2026-03-01  14:05:09 ", "2026-03-01T13:05:09Z", ""},
		{afternoon, "2026-03-01T14:05", "2026-03-01T13:05:00Z", ""},
		{afternoon, "2026-07-01 14:05", "2026-07-01T12:05:00Z", ""},
		{afternoon, "2026-03-01 14:05:00 UTC", "2026-03-01T14:05:00Z", ""},
		{afternoon, "2026-03-01 14:05:00 +0200", "2026-03-01T12:05:00Z", ""},
		{afternoon, "2026-03-01", "2026-02-28T23:00:00Z", ""},
		{afternoon, "14:05", "2026-03-02T13:05:00Z", ""},
		{afternoon, "9:05", "2026-03-02T08:05:00Z", ""},
		{afternoon, "15:30", "2026-03-02T14:30:00Z", ""},
		{afternoon, "15:31", "2026-03-01T14:31:00Z", ""},
		{afternoon, "15:00Z", "2026-03-01T15:00:00Z", ""},
		{afternoon, "yesterday 14:05", "2026-03-01T13:05:00Z", ""},
		{night, "00:05", "2026-03-01T23:05:00Z", ""},
		{night, "23:55", "2026-03-01T22:55:00Z", ""},
		{night, "23:05 UTC", "2026-03-01T23:05:00Z", ""},
		{afternoon, "90m ago", "2026-03-02T13:00:00Z", ""},
		{afternoon, "2h30m ago", "2026-03-02T12:00:00Z", ""},
		{afternoon, "2 days ago", "2026-02-28T14:30:00Z", ""},
		{afternoon, "1 Hour 5 minutes ago", "2026-03-02T13:25:00Z", ""},
		{spring, "01:59", "2026-03-29T00:59:00Z", ""},
		{spring, "03:00", "2026-03-29T01:00:00Z", ""},
		{spring, "14:05", "2026-03-28T13:05:00Z", ""},
		{"2026-03-29T00:10:00Z", "02:30", "2026-03-28T01:30:00Z", ""},
		{autumn, "02:30", "2026-10-25T00:30:00Z", "2026-10-25T01:30:00Z"},
		{autumn, "2026-10-25 02:00", "2026-10-25T00:00:00Z", "2026-10-25T01:00:00Z"},
		{autumn, "03:00", "2026-10-25T02:00:00Z", ""},
	} {
		now := berlin(t, c.now)
		m, err := Parse(c.text, now)
		if err != nil || Flag(m.Time) != c.want || (m.Note() == "") != (c.later == "") || !strings.Contains(m.Note(), c.later) {
			t.Errorf("%q at %s: got %s, %q and %v; want %s and %q", c.text, now, Flag(m.Time), m.Note(), err, c.want, c.later)
		}
		for _, printed := range []string{UTC(m.Time), Flag(m.Time)} {
			if again, err := Parse(printed, now); err != nil || !again.Time.Equal(m.Time) {
				t.Errorf("%q reads back as %s: %v", printed, again.Time, err)
			}
		}
	}
}

func TestParseNamesTheMistake(t *testing.T) {
	for text, want := range map[string]string{
		"": "a time is", "Z": "a time is", "1405": "a time is", "01/03/2026 14:05": "a time is", "2026-03-0114:05": "a time is",
		"90m": `"90m ago"`, "-2h": `"2h ago"`, "90 ago": "units", "-5m ago": "units", "3 months ago": "units",
		"99999999 weeks ago": "too long", "25:00": "not a time of day", "14:05:61": "not a time of day",
		"2026-02-30 10:00": "not a day", "0001-01-01T00:00:00Z": "before 1970", "14:05 CET": "offset", "2:05 pm": "24-hour",
		"14:05+99:00": "not an offset", "2026-03-29 02:30": "went forward", "02:30": "went forward",
	} {
		if _, err := Parse(text, berlin(t, "2026-03-29T10:00:00Z")); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", text, err, want)
		}
	}
}

func TestDurations(t *testing.T) {
	for _, c := range []struct {
		text    string
		want    time.Duration
		printed string
	}{
		{"0", 0, "0s"},
		{"1500ms", 1500 * time.Millisecond, "2s"},
		{"59.5s", 59500 * time.Millisecond, "1m"},
		{"125s", 125 * time.Second, "2m5s"},
		{"1.5h", 90 * time.Minute, "1h30m"},
		{"1h1s", time.Hour + time.Second, "1h1m"},
		{"2d", 48 * time.Hour, "2d"},
		{"1w 2h", 170 * time.Hour, "7d2h"},
	} {
		if got, err := ParseDuration(c.text); err != nil || got != c.want || Length(got) != c.printed {
			t.Errorf("%q: got %s, printed as %s: %v", c.text, got, Length(got), err)
		}
	}
}
