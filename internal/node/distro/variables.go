package distro

import (
	"maps"
	"regexp"
	"slices"
	"strings"
)

// Variable is one of etcd's settings that a node gives as an ETCD_* variable.
type Variable struct {
	// Flag is the setting's name on the command line, without dashes.
	Flag string `json:"flag"`
	// File is the one that sets the variable.
	File string `json:"file"`
	// Shadowed is set if the command line gives the flag too, and Differs if its value there is another.
	Shadowed bool `json:"shadowed,omitempty"`
	Differs  bool `json:"differs,omitempty"`
	// Quoted is set if the command line is made from the variable, as in --name=${ETCD_NAME}.
	Quoted bool `json:"quoted,omitempty"`
}

// Name is the variable's own.
func (v Variable) Name() string { return variableOf(v.Flag) }

// Shadowed lists the settings that the node gives both as a flag and as a variable. From 3.4, etcd dies on those.
func (n *Node) Shadowed() []Variable {
	return slices.DeleteFunc(slices.Clone(n.Variables), func(v Variable) bool { return !v.Shadowed })
}

func variableOf(flag string) string {
	return "ETCD_" + strings.ToUpper(strings.ReplaceAll(flag, "-", "_"))
}

// flagOf reports false for a variable that is not etcd's.
func flagOf(variable string) (string, bool) {
	rest, ok := strings.CutPrefix(variable, "ETCD_")
	return strings.ReplaceAll(strings.ToLower(rest), "_", "-"), ok
}

// changesEnvironment matches a command line under which etcd may not get the variables of its unit or pod.
var changesEnvironment = regexp.MustCompile(`(^|[\s/;])(docker|podman|nerdctl|ctr|rkt|sudo|su|runuser|env|unset)\s`)

// variables lists the ETCD_* variables of a command. written is its line before any of them was filled in.
func variables(env map[string]string, args []string, written string, fileOf func(name string) string) []Variable {
	flags := ParseFlags(args)
	if flags["config-file"] != "" || env["ETCD_CONFIG_FILE"] != "" { // etcd then reads neither flags nor variables
		return nil
	}
	var out []Variable
	for _, name := range slices.Sorted(maps.Keys(env)) {
		flag, ok := flagOf(name)
		if !ok || variableOf(flag) != name {
			continue
		}
		// Even an empty variable clashes with its flag (verifyEnv in etcd's pkg/flags/flag.go).
		value, given := flags[flag]
		v := Variable{Flag: flag, File: fileOf(name), Shadowed: given && !changesEnvironment.MatchString(written)}
		v.Differs = v.Shadowed && value != env[name]
		v.Quoted = regexp.MustCompile(`\$[{(]?` + regexp.QuoteMeta(name) + `\b`).MatchString(written)
		out = append(out, v)
	}
	return out
}

// Setting is one of etcd's flags, without dashes, and its value.
type Setting struct{ Flag, Value string }

// Spell writes a setting as this node must be given it, and names the file that it belongs in. From 3.4, etcd dies if
// it gets both a flag and its variable. n may be nil, and the file is then "".
func (n *Node) Spell(s Setting) (text, file string) {
	asFlag, asVariable := "--"+s.Flag+"="+s.Value, variableOf(s.Flag)+"="+s.Value
	if n == nil {
		return asFlag, ""
	}
	if n.ConfigFile != "" {
		return s.Flag + ": " + s.Value, n.ConfigFile
	}
	if n.Docker != nil { // Docker's own files are not for editing
		plain := *n
		plain.Docker = nil
		text, _ = plain.Spell(s)
		return text, n.Docker.Definition()
	}
	if at := slices.IndexFunc(n.Variables, func(v Variable) bool { return v.Flag == s.Flag }); at >= 0 {
		if v := n.Variables[at]; !v.Shadowed || v.Quoted {
			return asVariable, v.File
		}
	}
	// A new setting goes where those that name the member are.
	if _, given := n.Flags[s.Flag]; !given {
		for _, v := range n.Variables {
			if !v.Shadowed && (v.Flag == "name" || v.Flag == "data-dir") {
				return asVariable, v.File
			}
		}
	}
	return asFlag, n.Origin
}
