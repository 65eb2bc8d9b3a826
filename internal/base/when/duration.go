package when

import (
	"errors"
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"
)

const day24 = 24 * time.Hour

var units = map[string]time.Duration{
	"ms": time.Millisecond,
	"s":  time.Second, "sec": time.Second, "secs": time.Second, "second": time.Second, "seconds": time.Second,
	"m": time.Minute, "min": time.Minute, "mins": time.Minute, "minute": time.Minute, "minutes": time.Minute,
	"h": time.Hour, "hr": time.Hour, "hrs": time.Hour, "hour": time.Hour, "hours": time.Hour,
	"d": day24, "day": day24, "days": day24,
	"w": 7 * day24, "week": 7 * day24, "weeks": 7 * day24,
}

var term = regexp.MustCompile(`^\s*(\d+(?:\.\d+)?)\s*([a-z]+)\s*`)

// ParseDuration reads a length of time such as 90m, 2h30m, 2d or "2 days". A day is 24 hours.
func ParseDuration(text string) (time.Duration, error) {
	if text == "0" {
		return 0, nil
	}
	var total float64
	for rest := strings.ToLower(text); ; {
		parts := term.FindStringSubmatch(rest)
		if parts == nil || units[parts[2]] == 0 {
			return 0, errors.New("a length of time is a number with one of the units s, m, h, d and w, such as 90m, 2h30m or 2d")
		}
		n, err := strconv.ParseFloat(parts[1], 64)
		if total += n * float64(units[parts[2]]); err != nil || total >= math.MaxInt64 {
			return 0, errors.New("that length of time is too long")
		}
		if rest = rest[len(parts[0]):]; rest == "" {
			return time.Duration(math.Round(total)), nil
		}
	}
}

// Length prints a duration in its two largest units, such as 45s, 2m5s or 3d4h. It rounds up, so a bound stays true.
func Length(d time.Duration) string {
	steps := []struct {
		size time.Duration
		unit string
	}{{day24, "d"}, {time.Hour, "h"}, {time.Minute, "m"}, {time.Second, "s"}}
	for len(steps) > 2 && d < steps[0].size {
		steps = steps[1:]
	}
	large, small := steps[0], steps[1]
	count, per := max(d, 0)/small.size, large.size/small.size
	if d%small.size > 0 {
		count++
	}
	switch {
	case count < per:
		return fmt.Sprintf("%d%s", count, small.unit)
	case count%per == 0:
		return fmt.Sprintf("%d%s", count/per, large.unit)
	}
	return fmt.Sprintf("%d%s%d%s", count/per, large.unit, count%per, small.unit)
}
