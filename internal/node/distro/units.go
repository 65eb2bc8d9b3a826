package distro

import (
	"cmp"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/etcdrescue/etcd-rescue/internal/base/shell"
)

// unitDirs are in systemd's order of precedence.
var unitDirs = []string{"/etc/systemd/system", "/run/systemd/system", "/usr/local/lib/systemd/system", "/lib/systemd/system", "/usr/lib/systemd/system"}

// unit is a service with its drop-ins and env files applied.
type unit struct {
	name, file, workDir string
	command             []string
	env                 map[string]string
	oneShot             bool
}

func (f *finder) units() {
	f.look("/etc/systemd/system/*etcd*.service")
	names := map[string]bool{}
	for _, dir := range unitDirs {
		for _, file := range slices.Concat(f.glob(dir+"/*etcd*.service"), f.glob(dir+"/*.wants/*etcd*@?*.service")) {
			// An alias is a link to a unit that is listed under its own name.
			if target, err := os.Readlink(filepath.Join(f.root, file)); err != nil || filepath.Base(target) == filepath.Base(file) || strings.Contains(file, "@") {
				names[filepath.Base(file)] = !strings.HasSuffix(file, "@.service")
			}
		}
	}
	// A backup job often shares etcd's env file, so a unit that only has the variables counts after those that run etcd.
	var direct, wrapped []unit
	for _, name := range slices.Sorted(maps.Keys(names)) {
		u, ok := f.unit(name)
		switch _, isEtcd := etcdArgs(u.command, "etcd"); {
		case !names[name] || !ok:
		case isEtcd:
			direct = append(direct, u)
		case u.env["ETCD_DATA_DIR"] != "" && !u.oneShot:
			wrapped = append(wrapped, u)
		}
	}
	for _, u := range direct {
		f.addUnit(u)
	}
	for _, u := range wrapped {
		if f.At(f.path(u.env["ETCD_DATA_DIR"])) == nil {
			f.addUnit(u)
		}
	}
}

func (f *finder) addUnit(u unit) {
	n := Node{Distro: Systemd, Origin: u.file, Etcd: Service{Unit: strings.TrimSuffix(u.name, ".service")}}
	if api, ok := f.unit("kube-apiserver.service"); ok {
		n.APIServer.Unit, n.EncryptionConfig = "kube-apiserver", ParseFlags(api.command)["encryption-provider-config"]
	} else {
		f.apiServerPod(&n, kubeletManifests)
	}
	args, _ := etcdArgs(u.command, "etcd")
	f.add(n, settings(u.env, args), func(path string) string {
		if filepath.IsAbs(path) {
			return path
		}
		return filepath.Join(cmp.Or(u.workDir, "/"), path)
	})
}

func (f *finder) unit(name string) (unit, bool) {
	u := unit{name: name, env: map[string]string{}}
	prefix, instance, _ := strings.Cut(strings.TrimSuffix(name, ".service"), "@")
	names := []string{name}
	if instance != "" {
		names = append(names, prefix+"@.service")
	}
	dropIns := map[string]string{}
	for _, dir := range unitDirs {
		for _, name := range names {
			if file := filepath.Join(dir, name); u.file == "" && f.exists(file) {
				u.file = file
			}
			for _, file := range f.glob(filepath.Join(dir, name+".d", "*.conf")) {
				dropIns[filepath.Base(file)] = cmp.Or(dropIns[filepath.Base(file)], file)
			}
		}
	}
	if u.file == "" {
		return u, false
	}
	if info, err := os.Stat(f.path(u.file)); err != nil || !info.Mode().IsRegular() { // a masked unit is a link to /dev/null
		return u, false
	}
	machine, _ := f.read("/etc/machine-id")
	specifiers := strings.NewReplacer("%%", "%", "%H", f.hostname(), "%p", prefix, "%i", instance, "%I", instance, "%n", name,
		"%N", strings.TrimSuffix(name, ".service"), "%m", strings.TrimSpace(machine), "%S", "/var/lib")
	var start string
	var envFiles []string
	files := []string{u.file}
	for _, name := range slices.Sorted(maps.Keys(dropIns)) {
		files = append(files, dropIns[name])
	}
	for _, file := range files {
		content, ok := f.read(file)
		if ok && content == "" && file == u.file {
			f.problem(file, errors.New("it is empty, so systemd takes the unit for masked"))
		}
		for key, value := range serviceLines(content) {
			switch value = specifiers.Replace(value); {
			case key == "ExecStart":
				start = strings.TrimLeft(value, "-@+!:")
			case key == "Type":
				u.oneShot = value == "oneshot"
			case key == "WorkingDirectory":
				u.workDir = strings.TrimPrefix(value, "-")
			case key == "Environment" && value == "":
				clear(u.env)
			case key == "Environment":
				words, _ := shell.Split(value) // systemd skips what it cannot read too
				for _, word := range words {
					name, value, _ := strings.Cut(word, "=")
					u.env[name] = value
				}
			case key == "EnvironmentFile" && value == "":
				envFiles = nil
			case key == "EnvironmentFile":
				envFiles = append(envFiles, strings.Trim(value, `"`))
			}
		}
	}
	for _, file := range envFiles { // these win over Environment=, wherever they stand
		content, ok := f.read(strings.TrimPrefix(file, "-"))
		if !ok && !strings.HasPrefix(file, "-") {
			f.problem(file, os.ErrNotExist)
		}
		if ok && content == "" && strings.Contains(name, "etcd") {
			f.problem(strings.TrimPrefix(file, "-"), errors.New("it is empty"))
		}
		for _, err := range readEnv(content, u.env, false) {
			f.problem(strings.TrimPrefix(file, "-"), err)
		}
	}
	words, err := shell.Split(start)
	if err != nil {
		f.problem(u.file, err)
	}
	u.command = expand(words, u.env)
	return u, true
}

// expand does what systemd does: $NAME alone becomes any number of words, and ${NAME} stays inside one.
func expand(words []string, env map[string]string) []string {
	var out []string
	for _, word := range words {
		value := os.Expand(word, func(name string) string { return env[name] })
		if strings.HasPrefix(word, "$") && !strings.ContainsAny(word, "{ ") {
			more, _ := shell.Split(value) // see Environment above
			out = append(out, more...)
		} else {
			out = append(out, value)
		}
	}
	return out
}

// serviceLines yields the settings of a unit's [Service] section.
func serviceLines(content string) func(yield func(key, value string) bool) {
	return func(yield func(key, value string) bool) {
		section, pending := "", ""
		for line := range strings.Lines(content + "\n\n") {
			line = strings.TrimSpace(line)
			if strings.HasPrefix(line, "#") || strings.HasPrefix(line, ";") {
				continue
			}
			if head, more := strings.CutSuffix(line, `\`); more {
				pending += head + " "
				continue
			}
			line, pending = pending+line, ""
			if strings.HasPrefix(line, "[") {
				section = line
			} else if key, value, ok := strings.Cut(line, "="); ok && section == "[Service]" && !yield(strings.TrimSpace(key), strings.TrimSpace(value)) {
				return
			}
		}
	}
}
