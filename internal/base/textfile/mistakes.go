package textfile

import (
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Decode drops a byte order mark, and turns UTF-16, which PowerShell's > writes, into UTF-8.
func Decode(r io.Reader) io.Reader {
	return transform.NewReader(r, unicode.BOMOverride(transform.Nop))
}

// mistakes are what downloading, or pasting from a page or a chat, does to a file. Most cannot be seen in an editor.
var mistakes = []struct {
	pattern *regexp.Regexp
	says    string
}{
	{regexp.MustCompile(`\A\s*\z`), "it is empty"},
	{regexp.MustCompile(`\x00`), "it is not a text file"},
	{regexp.MustCompile(`\A\s*<`), "it is HTML or XML, such as an error page saved by a download"},
	{regexp.MustCompile("(?m)^```"), "line %d is a Markdown fence; remove it"},
	{regexp.MustCompile(`(?m)^[^#\n]*[\x{a0}\x{2000}-\x{200b}\x{202f}\x{3000}]`), "line %d has a no-break or invisible space; retype it"},
	{regexp.MustCompile(`(?m)^[^#\n]*[‘’“”]`), "line %d has curly quotes; retype them"},
}

var tabIndent = regexp.MustCompile(`(?m)^ *\t`)

func lineOf(content string, offset int) int { return strings.Count(content[:offset], "\n") + 1 }

// LikelyMistake names the likely reason for which a typed file does not parse, or is "". It never quotes the file.
func LikelyMistake(content string) string {
	for _, mistake := range mistakes {
		if at := mistake.pattern.FindStringIndex(content); at != nil {
			return strings.Replace(mistake.says, "%d", fmt.Sprint(lineOf(content, at[0])), 1)
		}
	}
	return ""
}

var (
	yamlNoise = strings.NewReplacer(
		"error unmarshaling JSON: ", "", "while decoding JSON: ", "", "error converting YAML to JSON: ", "", "json: ", "", "yaml: ", "",
	)
	wrongType = regexp.MustCompile(`cannot unmarshal (\w+) into Go (?:struct field \w*\.(\S+)|value) of type .*`)
)

// YAMLError puts the YAML library's error in the terms of whoever typed the file. It keeps nil.
func YAMLError(content string, err error) error {
	if err == nil {
		return nil
	}
	cause := yamlNoise.Replace(err.Error())
	if mistake := LikelyMistake(content); mistake != "" {
		cause = mistake
	} else if at := tabIndent.FindStringIndex(content); at != nil && strings.Contains(err.Error(), "yaml: ") {
		cause = fmt.Sprintf("line %d is indented with a tab, which YAML forbids", lineOf(content, at[0]))
	} else if m := wrongType.FindStringSubmatch(cause); m != nil && m[2] != "" {
		cause = fmt.Sprintf("%s cannot be of the type %s", strings.ToLower(m[2]), m[1])
	} else if m != nil {
		cause = "it is not a YAML map of names and values"
	}
	return errors.New(cause)
}
