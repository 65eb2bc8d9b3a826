package distro

import (
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"sigs.k8s.io/yaml"

	"github.com/etcdrescue/etcd-rescue/internal/base/shell"
	"github.com/etcdrescue/etcd-rescue/internal/base/textfile"
)

// typographicDashes are what a word processor makes of two hyphens.
const typographicDashes = "\u2013\u2014"

// misspelt finds a setting that names a folder in a way that etcd does not understand. Passing over it would give the
// default folder, which may be long out of use.
func misspelt(flags Flags) error {
	for _, name := range slices.Sorted(maps.Keys(flags)) {
		words := strings.Fields(strings.TrimLeft(name, "-"+typographicDashes))
		if len(words) == 0 || !slices.Contains([]string{"data-dir", "wal-dir", "config-file"}, words[0]) {
			continue
		}
		if words[0] != name {
			return fmt.Errorf("etcd does not understand %q; write --%s=PATH with plain hyphens and no space", name, words[0])
		}
		if strings.ContainsAny(flags[name], "‘’“”") {
			return fmt.Errorf("its %s, %s, is in curly quotes, which etcd takes for part of the name", name, flags[name])
		}
	}
	return nil
}

// ParseFlags reads --flag=value, --flag value and -flag.
func ParseFlags(args []string) Flags {
	flags := Flags{}
	for i, arg := range args {
		if !strings.HasPrefix(arg, "-") && !strings.ContainsAny(arg[:min(len(arg), 3)], typographicDashes) {
			continue
		}
		name, value, has := strings.Cut(strings.TrimLeft(arg, "-"), "=")
		if !has {
			value = "true"
			if i+1 < len(args) && !strings.HasPrefix(args[i+1], "-") {
				value = args[i+1]
			}
		}
		flags[name] = value
	}
	return flags
}

// settings merges ETCD_* variables and arguments. Up to 3.3 the arguments win, and later releases die on such a pair.
func settings(env map[string]string, args []string) Flags {
	flags := Flags{}
	for name, value := range env {
		if flag, ok := flagOf(name); ok && value != "" {
			flags[flag] = value
		}
	}
	maps.Copy(flags, ParseFlags(args))
	return flags
}

// flatYAML reads a YAML map of settings. Lists are joined with commas.
func flatYAML(content string) (Flags, error) {
	var top map[string]json.RawMessage
	if err := yaml.Unmarshal([]byte(content), &top); err != nil {
		return nil, textfile.YAMLError(content, err)
	}
	flags := Flags{}
	prefixes := map[string]string{"client-transport-security": "", "peer-transport-security": "peer-"}
	for name, raw := range top {
		var nested map[string]json.RawMessage
		if prefix, ok := prefixes[name]; ok && json.Unmarshal(raw, &nested) == nil {
			for inner, raw := range nested {
				flags[prefix+inner] = scalar(raw)
			}
		} else {
			flags[name] = scalar(raw)
		}
	}
	maps.DeleteFunc(flags, func(_, value string) bool { return value == "" })
	return flags, nil
}

func scalar(raw json.RawMessage) string {
	var s string
	var list []string
	switch {
	case json.Unmarshal(raw, &s) == nil:
		return s
	case json.Unmarshal(raw, &list) == nil:
		return strings.Join(list, ",")
	}
	return string(raw)
}

func (f *finder) configFile(onNode string) (Flags, bool) {
	content, ok := f.read(onNode)
	if !ok {
		return nil, false
	}
	flags, err := flatYAML(content)
	if err != nil {
		f.problem(onNode, err)
	}
	return flags, err == nil
}

// etcdArgs finds the arguments of etcd in a command, looking inside `sh -c` scripts.
func etcdArgs(command []string, program string) ([]string, bool) {
	for i, word := range slices.Backward(command) {
		before := ""
		if i > 0 {
			before = command[i-1]
		}
		namesProgram := !strings.HasPrefix(word, "-") && word[strings.LastIndexByte(word, '/')+1:] == program
		if namesProgram && !takesValue.MatchString(before) {
			return command[i+1:], true
		}
		if takesScript(before) && strings.ContainsAny(word, " \n") {
			for _, line := range slices.Backward(strings.Split(strings.ReplaceAll(word, "\\\n", " "), "\n")) {
				words, _ := shell.Split(line) // scripts quote across lines, and only the line that starts etcd matters
				if args, ok := etcdArgs(words, program); ok && (len(args) == 0 || strings.HasPrefix(args[0], "-")) {
					return args, true
				}
			}
		}
	}
	return nil, false
}

// takesScript reports whether a word is a shell's -c, alone or after other options.
func takesScript(word string) bool {
	return strings.HasPrefix(word, "-") && strings.HasSuffix(word, "c")
}

// takesValue matches a flag whose value is the next word, such as the "etcd" of `--name etcd`. etcd's flags may also
// have one hyphen, which those of a wrapper, as in `sh -ec etcd`, must not be taken for.
var takesValue = regexp.MustCompile(`^(--[^=]+|-name|-[a-z]+-[a-z-]+)$`)
