package distro

import (
	"fmt"
	"regexp"
	"strings"

	"github.com/etcdrescue/etcd-rescue/internal/base/prose"
	"github.com/etcdrescue/etcd-rescue/internal/base/shell"
)

// assignment is NAME=VALUE at the start of a line. The value runs on over line ends that are quoted or escaped.
// A quote that is never closed runs to the end of its line.
var assignment = regexp.MustCompile(`(?m)^[ \t]*(export[ \t]+)?([^\s=#;]+)[ \t]*=[ \t]*` +
	`((?:"(?:[^"\\]|\\(?s:.))*"|'[^']*')?(?:[^\n\\]|\\(?s:.))*)`)

var variableName = regexp.MustCompile(`^\w+$`)

// readEnv adds the assignments in an env file to env, as a shell or else systemd reads them. It returns those that are
// unlikely to do what their writer meant.
func readEnv(content string, env map[string]string, isShell bool) (doubts []error) {
	var exported []string
	for _, m := range assignment.FindAllStringSubmatch(content, -1) {
		name, value := m[2], strings.TrimRight(m[3], " \t")
		if !variableName.MatchString(name) {
			if strings.Contains(name, "ETCD_") {
				doubts = append(doubts, fmt.Errorf("%q is not a variable's name, so its line is ignored", name))
			}
			continue
		}
		if m[1] != "" && !isShell {
			exported = append(exported, name)
			continue
		}
		words, _ := shell.Split(value) // systemd takes an open quote to the end of the line too
		env[name] = strings.Join(words, " ")
		withComment, _ := shell.Split(strings.ReplaceAll(value, "#", `\#`))
		if !isShell && len(withComment) > len(words) && strings.HasSuffix(name, "_DIR") {
			const doubt = "systemd takes the comment after %s for part of the folder's name; check which folder etcd has used"
			doubts = append(doubts, fmt.Errorf(doubt, name))
		}
	}
	if exported != nil {
		doubts = append(doubts, fmt.Errorf("systemd ignores lines that start with export, and so %s", prose.List(exported, 5)))
	}
	return doubts
}
