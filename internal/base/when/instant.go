package when

import "time"

// Instant is a time without its zone, and so without a pointer, which a table can hold. The zero value is the zero time.
type Instant struct{ seconds, nanos int64 }

var zeroUnix = time.Time{}.Unix()

// InstantOf drops a time's zone.
func InstantOf(t time.Time) Instant { return Instant{t.Unix() - zeroUnix, int64(t.Nanosecond())} }

// Time is the instant in UTC.
func (i Instant) Time() time.Time { return time.Unix(i.seconds+zeroUnix, i.nanos).UTC() }
