package diagnose

import (
	"bufio"
	"bytes"
	"cmp"
	"compress/gzip"
	"encoding/json"
	"errors"
	"io"
	"slices"
	"strings"

	"github.com/etcdrescue/etcd-rescue/internal/base/textfile"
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

// FatalLine returns the line with which etcd last died, from a log in JSON or text, or "".
func FatalLine(r io.Reader) (string, error) {
	lines, err := logLines(r)
	if err != nil {
		return "", err
	}
	var last string
	var spread strings.Builder // an entry that jq has spread over several lines
	for since := 0; lines.Scan(); {
		line := strings.ReplaceAll(lines.Text(), `\"`, `"`) // container runtimes wrap each line in JSON of their own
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
		// One death takes several lines, and its first says the most.
		line = strings.Replace(line, `"level": "`, `"level":"`, 1)
		since++
		if slices.ContainsFunc(fatalMarks, func(mark string) bool { return strings.Contains(line, mark) }) {
			if last == "" || since > 3 {
				last = plain(line)
			}
			since = 0
		}
	}
	return last, lines.Err()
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

// TieLog adds etcd's fatal line to the findings that explain it, or adds a finding that says that none does.
func TieLog(findings []Finding, file, line string) []Finding {
	if line == "" {
		return append(findings, Finding{
			ID: "log-line", Source: file, Problem: Problem{Severity: Info, Summary: "The log has no fatal line."},
		})
	}
	var suspects []string
	for _, rule := range All() {
		if slices.ContainsFunc(rule.Logs, func(part string) bool { return strings.Contains(line, part) }) {
			suspects = append(suspects, rule.ID)
		}
	}
	isSuspect := func(id string) bool { return slices.Contains(suspects, id) }
	note := "this explains the last fatal line of " + file + ": " + line
	tied := false
	for i, f := range findings {
		if !isSuspect(f.ID) && !slices.ContainsFunc(f.Explained, isSuspect) {
			continue
		}
		tied = true
		if !slices.Contains(f.Evidence, note) {
			findings[i].Evidence = append(slices.Clip(f.Evidence), note)
		}
	}
	if tied {
		return findings
	}
	meaning := cmp.Or(strings.Join(suspects, " or "), "a fault outside the data dir, such as a flag, a port or a certificate")
	return append(findings, Finding{ID: "log-line", Source: file, Problem: Problem{
		Severity: Warning,
		Summary:  "Nothing in the files explains etcd's last fatal line. The log may be from another member, or from before a repair.",
		Evidence: []string{line, "it usually means: " + meaning},
	}})
}
