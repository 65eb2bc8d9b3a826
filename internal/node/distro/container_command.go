package distro

import (
	"cmp"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/etcdrescue/etcd-rescue/internal/base/shell"
	"github.com/etcdrescue/etcd-rescue/internal/node/bitnami"
)

// launch finds etcd in the container's command. A host has many containers that only mention etcd, as a backup job or a
// client does, so the program's place in the command counts.
func (c Container) launch() (launch, error) {
	start := launch{env: map[string]string{}, workDir: c.WorkDir}
	maps.Copy(start.env, c.Env)
	run, found := start.follow(c.Command)
	if !found && c.mayRunEtcd() {
		run, found = start, true
		run.args, run.guessed = c.Command, true
	}
	if !found {
		return run, ErrNotEtcd
	}
	if c.isBitnamis() {
		run.guessed = false
		run.defaults = Flags{"data-dir": bitnami.DataDir, "listen-client-urls": "http://0.0.0.0:2379"}
	}
	return run, nil
}

// isBitnamis reports whether Bitnami's entry point or start script runs, which fill in the settings that are not given.
func (c Container) isBitnamis() bool {
	line := strings.Join(c.Command, " ")
	ownImage := c.Env["BITNAMI_APP_NAME"] == "etcd" || strings.Contains(c.Image, "bitnami") && c.imageName() == "etcd"
	return strings.Contains(line, "/bitnami/scripts/etcd/") || ownImage && (line == "" || strings.Contains(line, ".sh"))
}

var (
	etcdProgram = regexp.MustCompile(`^etcd(-v?3[\d.]*)?$`)
	shells      = []string{"sh", "bash", "ash", "dash"}
	// A wrapper runs the rest of its command line.
	wrapper = regexp.MustCompile(`^(tini.*|docker-init|dumb-init|catatonit|busybox|env|exec|nice|ionice|nohup|` +
		`gosu|su-exec|setpriv|chroot|.*entrypoint.*)$`)
	// otherWork are the programs that people run in etcd's image when they do not want etcd.
	otherWork = regexp.MustCompile(`(^|[\s/;&|])(etcdctl|etcdutl|etcd-rescue|sleep|tail|cat|tar|cp|ls|chown|chmod|rm|grpc-proxy|gateway)(\s|$)|--version`)
)

// mayRunEtcd reports whether a script or an entry point that cannot be seen into is likely to.
func (c Container) mayRunEtcd() bool {
	isScript := func(word string) bool { return strings.HasSuffix(word, ".sh") }
	opaque := len(c.Command) == 0 || strings.HasPrefix(c.Command[0], "-") || slices.ContainsFunc(c.Command, isScript)
	if !opaque || otherWork.MatchString(strings.Join(c.Command, " ")) {
		return false
	}
	if c.isBitnamis() { // its entry point runs whatever it is given
		return len(c.Command) == 0 || path.Base(c.Command[len(c.Command)-1]) == "run.sh" || c.Env["ETCD_DATA_DIR"] != ""
	}
	return strings.HasSuffix(c.imageName(), "etcd") || c.Env["ETCD_DATA_DIR"] != ""
}

// follow goes through wrappers and shells to etcd.
func (l launch) follow(words []string) (launch, bool) {
	wrapped := false
	for i, word := range words {
		name, value, assigns := strings.Cut(word, "=")
		switch program, rest := path.Base(word), words[i+1:]; {
		case assigns && variableName.MatchString(name):
			l.env = maps.Clone(l.env)
			l.env[name] = value
		case strings.HasPrefix(word, "-") && wrapped:
		case l.switchesUser && etcdProgram.MatchString(program) && len(rest) > 0 && etcdProgram.MatchString(path.Base(rest[0])): // a user
		case etcdProgram.MatchString(program):
			l.args = rest
			return l, len(rest) == 0 || ParseFlags(rest[:1]).serves()
		case slices.Contains(shells, program):
			if at := slices.IndexFunc(rest, takesScript); at >= 0 && at+1 < len(rest) {
				return l.followScript(rest[at+1])
			}
			return l, false
		case wrapper.MatchString(program):
			wrapped, l.switchesUser = true, l.switchesUser || slices.Contains([]string{"gosu", "su-exec", "setpriv", "chroot"}, program)
		case !l.switchesUser && !isNumber(word) || otherWork.MatchString(program): // a wrapper's own argument is a user or a number
			return l, false
		}
	}
	return l, false
}

func isNumber(word string) bool { return strings.Trim(word, "0123456789") == "" }

// serves reports whether etcd's first argument leaves it a server. A word that is no flag names one of its proxies.
func (first Flags) serves() bool {
	return len(first) > 0 && first["version"] == "" && first["help"] == ""
}

var (
	// reference is a variable, maybe with a default, or the host's name.
	reference = regexp.MustCompile(`\$\w+|\$\{\w+(:?-[^}$]*)?\}|\$\(hostname\)|` + "`hostname`")
	// simpleCommand is a part of a script up to an operator, or a comment.
	simpleCommand = regexp.MustCompile(`(?s)[ \t]*#[^\n]*|(?:"(?:[^"\\]|\\.)*"|'[^']*'|\\.|\$\([^)]*\)|[^;&|()\n])+`)
	shellKeywords = []string{"do", "then", "else", "{"}
)

// followScript takes the last command that runs etcd, with the variables and the folder that those before it have set.
func (l launch) followScript(script string) (last launch, found bool) {
	l.env = maps.Clone(l.env)
	for _, written := range simpleCommand.FindAllString(script, -1) {
		words, _ := shell.Split(reference.ReplaceAllStringFunc(written, l.fill)) // the shell would report an open quote
		if len(words) > 0 && slices.Contains(shellKeywords, words[0]) {
			words = words[1:]
		}
		switch {
		case len(words) == 2 && words[0] == "cd":
			l.workDir = l.absolute(words[1])
		case len(words) > 0 && (words[0] == "export" || len(words) == 1):
			for _, word := range words {
				if name, value, assigns := strings.Cut(word, "="); assigns {
					l.env[name] = value
				}
			}
		}
		if run, ok := l.follow(words); ok {
			run.written = cmp.Or(run.written, written)
			last, found = run, true
		}
	}
	return last, found
}

// fill leaves a variable that is not known as it is, so that a path which depends on it is not taken for another.
func (l launch) fill(reference string) string {
	name, fallback, hasFallback := strings.Cut(strings.Trim(reference, "${}()`"), "-")
	if name = strings.TrimSuffix(name, ":"); name == "hostname" {
		name = "HOSTNAME"
	}
	if value, known := l.env[name]; known || hasFallback {
		return cmp.Or(value, fallback)
	}
	return reference
}
