package scenarios

import (
	"encoding/json"
	"errors"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/etcdrescue/etcd-rescue/fixtures"
)

// This file has the script commands that run the program and read what it printed.

// run runs a command line that starts with "etcd-rescue".
func (s *script) run(line []string) outcome {
	same(s.t, "the program to run", line[0], "etcd-rescue")
	exit := exitOK
	err := s.ts.Exec(program(s.t), line[1:]...)
	if failed, ok := errors.AsType[*exec.ExitError](err); ok {
		exit = failed.ExitCode()
	} else {
		fixtures.Must(s.t, err)
	}
	return outcome{s.t, line[1:], exit, s.ts.ReadFile("stdout"), s.ts.ReadFile("stderr")}.withoutRace()
}

func (s *script) expect(exit int, line []string) { same(s.t, "the exit code", s.run(line).exit, exit) }

// etcd-rescue ARG...
func (s *script) succeeds(args []string) { s.expect(exitOK, append([]string{"etcd-rescue"}, args...)) }

// exits CODE etcd-rescue ARG...
func (s *script) exits(args []string) { s.expect(s.number(args[0]), args[1:]) }

// refuses etcd-rescue ARG...
func (s *script) refuses(line []string) {
	before := fixtures.Tree(s.t, s.ts.MkAbs("."))
	s.expect(exitRefused, line)
	same(s.t, "the files after a refusal", fixtures.Tree(s.t, s.ts.MkAbs(".")), before)
}

// finds ID,ID...|nothing etcd-rescue diagnose ARG...
func (s *script) finds(args []string) {
	s.run(slices.Insert(args[1:], 2, "-o", "json")).finds(findingList(args[0]))
}

// forecast-holds ID,ID...|nothing
func (s *script) forecastHolds(args []string) {
	checkForecast(s.t, s.incident, findingList(args[0]))
}

func findingList(arg string) string {
	if arg == "nothing" {
		return ""
	}
	return strings.ReplaceAll(arg, ",", " ")
}

// killed-at 'N OPERATION' etcd-rescue ARG...
func (s *script) killedAt(args []string) {
	s.ts.Setenv(faultVariable, "kill "+args[0])
	defer s.ts.Setenv(faultVariable, "")
	s.run(args[1:]).says(faultMark)
}

// [!] says PHRASE...
func (s *script) says(negated bool, phrases []string) {
	last := outcome{stdout: s.ts.ReadFile("stdout"), stderr: s.ts.ReadFile("stderr")}
	for _, phrase := range phrases {
		switch found := last.has(phrase); {
		case found && negated:
			s.t.Fatalf("the output has %q", phrase)
		case !found && !negated:
			s.t.Fatalf("the output lacks %q", phrase)
		}
	}
}

// capture VARIABLE REGEXP
func (s *script) capture(args []string) {
	match := regexp.MustCompile(args[1]).FindStringSubmatch(s.ts.ReadFile("stdout"))
	if len(match) != 2 {
		s.t.Fatalf("the output does not match %s with one group", args[1])
	}
	s.ts.Setenv(args[0], match[1])
}

// json PATH is|has|lacks|at-least VALUE
func (s *script) json(args []string) {
	path, relation, want := args[0], args[1], args[2]
	got := s.jsonText(s.ts.ReadFile("stdout"), path)
	var holds bool
	switch relation {
	case "is":
		holds = got == want
	case "has":
		holds = strings.Contains(got, want)
	case "lacks":
		holds = !strings.Contains(got, want)
	case "at-least":
		holds = s.number(got) >= s.number(want)
	default:
		s.t.Fatalf("%q is no relation", relation)
	}
	if !holds {
		s.t.Fatalf("%s is %s", path, got)
	}
}

// field VARIABLE FILE|stdout PATH
func (s *script) field(args []string) {
	s.ts.Setenv(args[0], s.jsonText(s.ts.ReadFile(args[1]), args[2]))
}

// jsonText returns the value at a dotted path: a string without its quotes, and anything else as compact JSON. The path
// "." is the whole document. One that leads nowhere fails the script, so no check passes because of a misspelt field.
func (s *script) jsonText(document, path string) string {
	value := json.RawMessage(document)
	for step := range strings.FieldsFuncSeq(path, func(r rune) bool { return r == '.' }) {
		value = s.jsonStep(value, step)
	}
	if !strings.HasPrefix(string(value), `"`) {
		return asJSON(s.t, value)
	}
	var text string
	fixtures.Must(s.t, json.Unmarshal(value, &text))
	return text
}

// jsonStep takes a field of an object. Of an array, it takes a position, "length", or the first item with FIELD=VALUE.
func (s *script) jsonStep(value json.RawMessage, step string) json.RawMessage {
	var items []json.RawMessage
	if json.Unmarshal(value, &items) != nil {
		var fields map[string]json.RawMessage
		fixtures.Must(s.t, json.Unmarshal(value, &fields))
		if fields[step] == nil {
			s.t.Fatalf("there is no field %q in %s", step, value)
		}
		return fields[step]
	}
	if step == "length" {
		return json.RawMessage(strconv.Itoa(len(items)))
	}
	var at int
	if field, want, selects := strings.Cut(step, "="); selects {
		at = slices.IndexFunc(items, func(item json.RawMessage) bool { return s.jsonText(string(item), field) == want })
	} else {
		at = s.number(step)
	}
	if at < 0 || at >= len(items) {
		s.t.Fatalf("there is no item %s in %s", step, value)
	}
	return items[at]
}

func (s *script) number(text string) int {
	n, err := strconv.Atoi(text)
	fixtures.Must(s.t, err)
	return n
}
