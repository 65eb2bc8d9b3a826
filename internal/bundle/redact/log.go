package redact

import (
	_ "embed"
	"encoding/json"
	"fmt"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/etcdrescue/etcd-rescue/internal/base/prose"
	"github.com/etcdrescue/etcd-rescue/internal/diagnose"
)

var (
	//go:embed etcd-numbers.txt
	numberList string

	goErrors = newPhrasebook(`
		x509: certificate {has expired or is not yet valid|signed by unknown authority|specifies an incompatible key usage}
		x509: certificate is valid for {}
		tls: {bad certificate|expired certificate|unknown certificate authority|failed to verify certificate|first record does not look like a TLS handshake}
		{remote error|use of closed network connection|no such host|assertion failed}
		runtime error: {index|slice bounds} out of range {}
		runtime error: invalid memory address or nil pointer dereference
		unexpected fault address {}
	`)
	duration = shaped(durationShape)
	// numberFields are the fields of etcd's JSON log that hold numbers and flags.
	numberFields = strings.Fields(numberList)
	numberShape  = regexp.MustCompile(`^(true|false|-?\d{1,14}(\.\d{1,9})?)$`)
)

// textFields are the fields of etcd's JSON log that hold text and are kept. Requests, keys, users and hashes are not.
var textFields = byName([]named{
	{(*Redactor).Failure, `error`},
	{shaped(`[0-9a-f]{1,16}`), `local-member-id cluster-id remote-peer-id member-id added-peer-id removed-remote-peer-id leader-member-id
		local-member-cluster-id remote-peer-cluster-id from to`},
	{version, `etcd-version cluster-version server-version storage-version`},
	{duration, `took expected-duration timeout publish-timeout heartbeat-interval exceeded-duration retry-timeout`},
	{shaped(`\d{1,4}(\.\d)? [kMGT]?B`), `backend-size backend-size-in-use current-db-size current-db-size-in-use quota-size size`},
	{oneOf("NOSPACE", "CORRUPT"), `alarm`},
	{func(r *Redactor, p string) string { return r.fileName(path.Base(p)) }, `path snapshot-file-path`},
})

var (
	timeShape = regexp.MustCompile(`^\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(\.\d{1,9})?(Z|[+-]\d\d:?\d\d)?`)
	// oldLine is a line of etcd before 3.5, after its time: a level and a package.
	oldLine   = regexp.MustCompile(`(?:^| )([CEWNID]) \| (?:[a-z0-9/]+: )?(.*)`)
	crashLine = regexp.MustCompile(`(?:^|: | [FP] )(panic|fatal error): (.*)`)
	levels    = map[string]string{"C": "fatal", "E": "error", "W": "warn", "N": "info", "I": "info", "D": "debug"}
	level     = oneOf("debug", "info", "warn", "error", "dpanic", "panic", "fatal")
)

// Log redacts the lines of an etcd log. Those with no message that etcd is known to write are only counted.
func (r *Redactor) Log(raw string) string {
	var out strings.Builder
	unknown := 0
	flush := func() {
		if unknown > 0 {
			fmt.Fprintf(&out, "[%s withheld]\n", prose.Count(unknown, "line"))
		}
		unknown = 0
	}
	for line := range strings.Lines(raw) {
		if safe, known := r.logLine(strings.TrimSpace(line)); known {
			flush()
			out.WriteString(safe + "\n")
		} else {
			unknown++
		}
	}
	flush()
	return out.String()
}

func (r *Redactor) logLine(line string) (safe string, known bool) {
	var docker struct{ Log string }
	if strings.HasPrefix(line, `{"log":`) && json.Unmarshal([]byte(line), &docker) == nil {
		line = strings.TrimSpace(docker.Log)
	}
	if at := strings.Index(line, `{"level"`); at >= 0 {
		return r.jsonLine(line[at:])
	}
	found := oldLine.FindStringSubmatch(line)
	if found != nil {
		found[1] = levels[found[1]]
	} else if found = crashLine.FindStringSubmatch(line); found == nil {
		return "", false
	}
	message := r.message(found[2])
	died := found[1] == "fatal" || found[1] == "panic"
	return strings.TrimSpace(timeShape.FindString(line) + " " + found[1] + " " + message), message != withheld || died
}

func (r *Redactor) jsonLine(line string) (safe string, known bool) {
	var fields map[string]json.RawMessage
	if json.NewDecoder(strings.NewReader(line)).Decode(&fields) != nil {
		return "", false
	}
	field := func(name string) (s string) {
		_ = json.Unmarshal(fields[name], &s) // what is not a string counts as empty
		return s
	}
	severity, message := level(r, field("level")), r.message(field("msg"))
	if message == withheld && severity != "fatal" && severity != "panic" {
		return "", false
	}
	safe = strings.TrimSpace(timeShape.FindString(field("ts")) + " " + severity + " " + message)
	for _, name := range slices.Sorted(maps.Keys(fields)) {
		if c := textFields[name]; c != nil && field(name) != "" {
			safe += fmt.Sprintf(" %s=%q", name, c(r, field(name)))
		} else if numberShape.Match(fields[name]) && slices.Contains(numberFields, name) {
			safe += fmt.Sprintf(" %s=%s", name, fields[name])
		}
	}
	return safe, true
}

// message redacts one message of etcd's. It keeps the phrases by which the rules tie a line to a finding.
func (r *Redactor) message(s string) string {
	if s == "" {
		return ""
	}
	safe := r.Failure(s)
	for _, rule := range allRules {
		for _, phrase := range rule.Logs {
			if strings.Contains(s, phrase) && !strings.Contains(safe, phrase) {
				safe += " [has: " + phrase + "]"
			}
		}
	}
	return safe
}

var allRules = diagnose.All()

// Fatal redacts a line that a diagnose.Log quotes: a message, or a whole line of a log that is not JSON.
func (r *Redactor) Fatal(line string) string {
	if safe, known := r.logLine(line); known {
		return safe
	}
	return r.message(line)
}
