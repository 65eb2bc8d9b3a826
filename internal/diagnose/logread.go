package diagnose

import (
	"bufio"
	"bytes"
	"cmp"
	"compress/gzip"
	"encoding/json"
	"errors"
	"io"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/etcdrescue/etcd-rescue/internal/base/textfile"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
)

const maxLogLine = 1 << 20

var fatalMarks = []string{
	`"level":"fatal"`, `"level":"panic"`, "level=fatal", " C | ",
	"\tfatal\t", "\tFATAL\t", "\tpanic\t", "\tPANIC\t",
	"panic: ", "fatal error: ", "unexpected fault address", "permanently removed",
}

// logLines reads a log as it is rotated, or saved on Windows.
func logLines(r io.Reader) (*bufio.Scanner, error) {
	raw := bufio.NewReader(r)
	head, err := raw.Peek(2)
	r = raw
	switch {
	case len(head) == 0 && errors.Is(err, io.EOF):
		return nil, errors.New("it is empty; etcd logs to standard error, so add 2>&1 to the command that saved it")
	case string(head) == "\x1f\x8b":
		if r, err = gzip.NewReader(raw); err != nil {
			return nil, err
		}
	}
	lines := bufio.NewScanner(textfile.Decode(r))
	lines.Buffer(nil, 2*maxLogLine)
	lines.Split(func(data []byte, atEOF bool) (int, []byte, error) {
		if end := bytes.IndexAny(data, "\r\n"); end >= 0 {
			return end + 1, data[:end], nil
		} else if len(data) >= maxLogLine || atEOF && len(data) > 0 {
			return len(data), data, nil
		}
		return 0, nil, nil
	})
	return lines, nil
}

func plain(line string) string {
	if at := max(strings.Index(line, `{"level"`), strings.Index(line, `{"`)); at >= 0 {
		var entry struct{ Msg, Error string }
		if json.NewDecoder(strings.NewReader(line[at:])).Decode(&entry) == nil && entry.Msg != "" {
			line = strings.TrimSuffix(entry.Msg+": "+entry.Error, ": ")
		}
	}
	line = strings.TrimSpace(line)
	return line[:min(len(line), 400)]
}

// ReadLog sums up an etcd log, in JSON or text.
func ReadLog(file string, r io.Reader) (Log, error) {
	lines, err := logLines(r)
	if err != nil {
		return Log{File: file}, err
	}
	reader := logReader{Log: Log{File: file}}
	var spread strings.Builder // an entry that jq has spread over several lines
	for lines.Scan() {
		line := unwrapped(lines.Text())
		if part := strings.TrimSpace(lines.Text()); part == "{" || spread.Len() > 0 {
			spread.WriteString(part)
			if !strings.HasPrefix(part, "}") && spread.Len() < maxLogLine {
				continue
			}
			line = spread.String()
			spread.Reset()
		} else if part == "" {
			continue
		}
		reader.take(strings.ReplaceAll(line, `": "`, `":"`))
	}
	return reader.finish(), lines.Err()
}

// unwrapped takes off the quoting that a container runtime or k3s has put round a line. etcd's own JSON needs its own.
func unwrapped(line string) string {
	var docker struct{ Log string }
	switch {
	case strings.HasPrefix(line, `{"log":`) && json.Unmarshal([]byte(line), &docker) == nil:
		return docker.Log
	case strings.Contains(line, `{"level"`):
		return line
	}
	return strings.ReplaceAll(line, `\"`, `"`)
}

// signs are the parts of lines that show each symptom, and those that show that it has passed.
var signs = [...]struct {
	symptom     Symptom
	shows, ends []string
}{
	{EndlessElections, []string{"is starting a new election"}, []string{"elected leader", "became leader", "changed leader"}},
	{RejectedCertificates, certificateLines, peerConnected},
	{ClusterIDMismatch, []string{"cluster ID mismatch"}, peerConnected},
}

var (
	certificateLines = []string{"x509: ", "tls: bad certificate", "tls: expired certificate", "tls: unknown certificate authority"}
	peerConnected    = []string{"became active", "established TCP streaming", "established a TCP streaming"}
)

// A symptom lasts if it came up minRepeats times with nothing to end it, and last within maxSilence of the log's end.
// etcd reports a peer that it cannot reach every 30 seconds at the least.
const (
	minRepeats = 3
	maxSilence = time.Minute
)

// Each of these has the value in one of its groups: the first for zap, the second for the text of etcd 3.4 and earlier.
var (
	versionField = regexp.MustCompile(`"etcd-version":"([^"]+)"|etcd Version: (\S+)`)
	memberField  = regexp.MustCompile(`"local-member-id":"([0-9a-f]+)"|starting member ([0-9a-f]+) in cluster`)
	nameField    = regexp.MustCompile(`"name":"([^"]+)","data-dir"|: name = (\S+)`)
	dirField     = regexp.MustCompile(`"data-dir":"([^"]+)"|: data dir = (\S+)`)
	timeField    = regexp.MustCompile(`\d{4}[-/]\d\d[-/]\d\d[T ]\d\d:\d\d:\d\d`)
)

// logReader follows a log line by line.
type logReader struct {
	Log
	sinceFatal int
	// now is the time of the latest line that has one.
	now     string
	streaks [len(signs)]streak
}

// streak is the sightings of one symptom since it last ended.
type streak struct {
	count    int
	line, at string
}

func containsAny(line string, parts []string) bool {
	return slices.ContainsFunc(parts, func(part string) bool { return strings.Contains(line, part) })
}

func (r *logReader) take(line string) {
	if at := timeField.FindString(line[:min(len(line), 120)]); at != "" {
		r.now = at
	}
	r.identify(line)
	r.sinceFatal++
	if containsAny(line, fatalMarks) {
		// One death takes several lines, and its first says the most. A removed member's listener fails many lines later.
		follows := r.sinceFatal <= 3 || !r.ServedSince && strings.Contains(line, "server is stopping")
		if r.Fatal == "" || !follows {
			r.Fatal = plain(line)
		}
		r.sinceFatal, r.ServedSince = 0, false
	} else if r.Fatal != "" && strings.Contains(line, "ready to serve client requests") {
		r.ServedSince = true
	}
	for i, sign := range signs {
		if containsAny(line, sign.shows) {
			r.streaks[i] = streak{r.streaks[i].count + 1, line, r.now}
		} else if containsAny(line, sign.ends) {
			r.streaks[i] = streak{}
		}
	}
}

// identify notes who writes the log. Each start of etcd begins a new run, and what earlier ones showed is over.
func (r *logReader) identify(line string) {
	// The hint spares most lines the pattern.
	field := func(pattern *regexp.Regexp, hints ...string) string {
		if !containsAny(line, hints) {
			return ""
		}
		if found := pattern.FindStringSubmatch(line); found != nil {
			return found[1] + found[2]
		}
		return ""
	}
	if version := field(versionField, "starting an etcd server", "etcd Version: "); version != "" {
		r.Version, _ = etcd.Requested(version) // one that this release does not know stays unknown
		r.Member, r.streaks = 0, [len(signs)]streak{}
	}
	if r.Member == 0 {
		_ = r.Member.UnmarshalText([]byte(field(memberField, "local-member-id", "starting member "))) // else it stays 0
	}
	r.Name = cmp.Or(field(nameField, "data-dir", ": name = "), r.Name)
	r.DataDir = cmp.Or(field(dirField, "data-dir", ": data dir = "), r.DataDir)
}

func (r *logReader) finish() Log {
	for i, s := range r.streaks {
		if s.count >= minRepeats && logTime(r.now).Sub(logTime(s.at)) <= maxSilence {
			r.Symptoms = append(r.Symptoms, Sighting{Symptom: signs[i].symptom, Line: plain(s.line)})
		}
	}
	if len(r.Symptoms) > 1 && r.Symptoms[0].Symptom == EndlessElections {
		r.Symptoms = r.Symptoms[1:]
		for i := range r.Symptoms {
			r.Symptoms[i].Leaderless = true
		}
	}
	return r.Log
}

// logTime is zero for a log without times.
func logTime(s string) time.Time {
	t, _ := time.Parse(time.DateTime, strings.NewReplacer("/", "-", "T", " ").Replace(s))
	return t
}
